#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <source_location>
#include <span>
#include <unordered_map>
#include <vector>

#include "tally/base/context.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/invoke.h"

namespace tally::internal {

// While one lives, it notes this thread's calls. The tape can then drop what they saved, and
// Backward repeats the calls to get it back. The tape keeps its nodes, so gradients are added in
// the same order as ever.
//
// A call that cannot be repeated, such as a random one or one that changes an array from outside,
// runs once. Its outputs are sources, as are arrays from outside: they are kept if they are needed.
class Recomputation : public CallLog {
 public:
  [[nodiscard]] Recomputation(DeviceState& device, std::source_location where);

  void Note(const Call& call);  // Before it runs.
  void Note(const std::shared_ptr<TapeNode>& node);

  // Call it once, at the end. What lies in the memory of `results` stays, as it is held anyway.
  void DropSaved(std::span<const NDArray> results);

 private:
  class Recipe;
  class Rule;

  static constexpr int kNone = -1;

  // A buffer, from the call that made it or, for a source, from the first that read it.
  struct Storage {
    std::weak_ptr<Buffer> buffer;
    uint64_t version = 0;  // Of the buffer, after the calls that have been noted.
    NDArray source;        // Not defined if those calls make it.
  };

  struct Place {
    int storage = kNone;
    size_t offset = 0;
    TensorSpec spec;
  };

  struct Step {
    std::shared_ptr<const Operator> op;
    Label label;
    DeviceState* device = nullptr;
    bool in_place = false;
    SmallVector<Place, 3> inputs;
    SmallVector<Place, 1> outputs;
    SmallVector<int, 3> last_read;  // The storages that nothing needs after this step.
  };

  // kNone if the buffer of `array` is unknown, or was changed by anything but a noted call.
  int Find(const NDArray& array) const;
  bool IsComputed(int storage) const;
  bool CanRepeat(const Call& call) const;
  int AddStorage(const NDArray& array, bool is_source);

  // By storage, whether it depends on a source that was overwritten later.
  std::vector<bool> FindLost() const;

  DeviceState& device_;
  const std::shared_ptr<TapeNode> sources_;
  std::vector<Storage> storages_;
  std::unordered_map<const Buffer*, int> latest_;
  std::vector<Step> steps_;
  std::vector<std::weak_ptr<TapeNode>> nodes_;
  Override<CallLog*> installed_{context.recomputation, this};
};

// Null outside a block that recomputes.
inline Recomputation* CurrentRecomputation() {
  return static_cast<Recomputation*>(context.recomputation);
}

}  // namespace tally::internal
