#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "tally/graph/fit/schedule.h"

namespace tally::internal {

// Drops values that the backward pass needs, after their last forward use, and makes them again
// when it does. No call is repeated more than once. The order of the drops does not depend on a
// budget.
class Recomputer {
 public:
  struct Choice {
    size_t drops = 0;       // How many of the first in that order.
    size_t peak_bytes = 0;  // Of the live values, before they are fused or packed.
    double time = 0;
  };

  explicit Recomputer(Schedule schedule);

  // From no drops on, each with a clearly lower peak than the one before.
  std::vector<Choice> Choices() const;

  Schedule Apply(size_t drops) &&;

 private:
  // What the estimates need, kept small because each passes over all calls.
  struct CallFacts {
    Ids inputs;
    Ids outputs;
    uint32_t donors = 0;  // A bit for each input that the first output could take over.
    size_t workspace_bytes = 0;
    double time = 0;
  };
  struct StorageFacts {
    size_t bytes = 0;          // 0 for an input of the graph.
    int needed_again = kNoId;  // The first backward call that reads it.
    bool escapes = false;
  };
  struct Users {
    Ids writers;
    Ids readers;
    int idle_calls = 0;  // Just before it is needed again.
  };
  // The saved outputs of one call, and the values that would have to be made again to get them.
  struct Drop {
    int call = kNoId;
    Ids storages;
    size_t bytes = 0;
    double time_per_byte = 0;
  };
  // Calls in the order in which they run. A repeated call's outputs are new storages.
  struct Run {
    std::vector<int> calls;
    std::vector<bool> repeats;
    std::vector<StorageId> operands;  // Of all the calls, end to end.
    int storages = 0;
  };

  std::vector<Drop> ChooseDrops() const;
  bool CanRemake(StorageId storage) const;
  bool InputsLastUntil(int call, int time) const;
  Drop DropOf(int call) const;
  std::vector<Drop> Candidates() const;
  std::vector<Drop> InSegments(const std::vector<Drop>& drops, size_t segment_bytes) const;
  // With the peak that they give.
  std::pair<std::vector<Drop>, size_t> InBestSegments(const std::vector<Drop>& drops,
                                                      size_t plain_peak) const;

  void LearnFacts();
  std::vector<bool> Remade(std::span<const Drop> drops) const;
  Run RunWith(const std::vector<bool>& remade) const;
  Choice Estimate(std::span<const Drop> drops) const;

  Schedule schedule_;
  std::vector<CallFacts> calls_;
  std::vector<StorageFacts> storages_;
  std::vector<Users> users_;  // By storage.
  std::vector<Drop> drops_;
};

}  // namespace tally::internal
