#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "tally/graph/fit/schedule.h"

namespace tally::internal {

// Calls that can run together on one slice of their rows, and then on the next. All others can run
// before or after that. Within each of the three groups, the calls keep their order.
struct Loop {
  enum class Place { kUndecided, kBefore, kInside, kAfter };

  // How one call takes part. Its cut axes are the loop's rows from `first` on, out of `rows`.
  struct Member {
    Split split;
    int64_t length = 0;
    int64_t first = 0;
    int64_t rows = 0;
  };

  // The most slices that every member allows.
  int64_t MostSlices() const;

  std::vector<Place> places;    // By call.
  std::vector<Member> members;  // By call, for those inside.
  int64_t units = 0;            // Slices begin at multiples of one in this many of the rows.
  Split::Order order = Split::Order::kAny;
  bool has_coarsened = false;  // Whether there are fewer units than the seed has rows.
};

// The loop that grows from call `seed`, along the outermost axis of its output. Unless it
// `may_coarsen`, it leaves out a call that needs several of those rows together, as attention does.
std::optional<Loop> FindLoop(const Schedule& schedule, const Instructions& calls, size_t seed,
                             bool may_coarsen);

}  // namespace tally::internal
