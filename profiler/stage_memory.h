#pragma once

#include <optional>
#include <vector>

#include "tally/base/phase.h"
#include "tally/profiler/ledger.h"

namespace tally::internal {

// Which values lie in the shared buffers of a captured stage, from call to call. Calls are counted
// from the stage's first, and a range of them excludes its end.
struct StageMemory {
  // An arena or a lender. Before `lent_from` and from `lent_until` on, it holds its own value.
  struct SharedBuffer {
    int buffer = 0;  // Its number in the plan.
    int lent_from = 0;
    int lent_until = 0;
  };
  struct Temporary {
    LedgerPart part;
    std::optional<Label> saved_for;
    int begin = 0;
    int end = 0;
  };

  std::vector<SharedBuffer> buffers;
  std::vector<Temporary> temporaries;  // In the order in which they begin.
  std::vector<Phase> phases;  // By call. With kNone, a call has that of the replay's caller.
};

}  // namespace tally::internal
