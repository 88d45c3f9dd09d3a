#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tally/base/recycled.h"
#include "tally/imperative/autograd/gradient_slot.h"
#include "tally/imperative/operator.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

struct TapeNode;

// One output of a node on the tape.
struct TapeLink {
  std::shared_ptr<TapeNode> node;
  int output = 0;
};

struct SavedArray {
  bool is_output = false;
  int index = 0;
  NDArray array;  // Without history, so that a node never holds itself.
  uint64_t version = 0;
};

using SavedArrays = RecycledVector<SavedArray>;

// Which use of an array, if any, passes its gradient around it and straight to its sources.
enum class Bypass : uint8_t { kNone, kByMatMul, kByGraph };

// A recorded call, or a leaf. Arrays hold the nodes that made them, and nodes hold their inputs'.
// A long history is millions of these, so what is held in place is kept small.
struct TapeNode : Origin {
  struct Output {
    explicit Output(const TensorSpec& spec)
        : dtype(spec.dtype), dims(spec.shape.dims().begin(), spec.shape.dims().end()) {}

    Shape shape() const { return Shape(std::span(dims)); }

    DType dtype;
    Bypass bypass = Bypass::kNone;
    SmallVector<int64_t, 2> dims;
    std::shared_ptr<GradientSlot> retained;  // By RetainGrad.
  };

  TapeNode();
  ~TapeNode();  // Not recursive, however long the chain.
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;

  Label label;
  uint64_t time = 0;                         // Later than that of every input.
  std::shared_ptr<const GradientRule> rule;  // Null in a leaf, and once Backward has released it.
  SmallVector<TapeLink, 2> inputs;           // Empty links where no gradient is wanted.
  SmallVector<Output, 1> outputs;
  SavedArrays saved;
  uint64_t trace = 0;  // The one in which it was recorded, or 0.
  Registration<TapeNode> registration;
  std::shared_ptr<GradientSlot> slot;  // Only in a leaf.
};

// Through this a rule lists what its gradient will read.
class Saver {
 public:
  Saver(TapeNode& node, const Policy& policy) : node_(node), policy_(policy) {}

  const Policy& policy() const { return policy_; }

  bool Wants(int input) const { return node_.inputs[input].node != nullptr; }
  void Input(int index) { node_.saved.push_back({.is_output = false, .index = index}); }
  void Inputs(std::initializer_list<int> indices) {
    for (const int index : indices) Input(index);
  }
  void Output(int index = 0) { node_.saved.push_back({.is_output = true, .index = index}); }

 private:
  TapeNode& node_;
  const Policy& policy_;
};

// The node that made `array`, or null. Both guard a trace against a change of it.
const TapeNode* NodeOf(const NDArray& array);
TapeLink LinkOf(const NDArray& array);

inline const TapeNode* UnguardedNodeOf(const ArrayState& array) {
  return static_cast<const TapeNode*>(array.origin.get());
}

// Replaces the history of `array`. An array from outside a trace gets the old one back at its end.
void SetLink(const NDArray& array, TapeLink link);

// Advances the clock that orders a runtime's nodes and backward passes.
uint64_t NextTapeTime(RuntimeState& runtime);

// Whether a call on `inputs` belongs on the tape.
bool IsRecorded(std::span<const NDArray> inputs);

// Recording takes two steps, so that inputs are saved before an output could take their memory, and
// no array changes until the call has succeeded.
std::shared_ptr<TapeNode> StartNode(std::shared_ptr<const GradientRule> rule,
                                    std::span<const NDArray> inputs, const Label& label);
void FinishNode(const std::shared_ptr<TapeNode>& node, std::span<const NDArray> outputs);

// An Alias of `base` that is recorded under `rule`.
NDArray MakeView(std::shared_ptr<const GradientRule> rule, const NDArray& base,
                 const TensorSpec& spec, int64_t offset, const Name& name);

// Replaces the history of `array` by a leaf, whose gradient is zeros under `label`.
void MakeLeaf(const NDArray& array, Label label);

// The same, with a slot that exists already.
void MakeLeaf(const NDArray& array, const Label& label, std::shared_ptr<GradientSlot> slot);

// Null unless `array` is a leaf.
std::shared_ptr<GradientSlot> SlotOf(const NDArray& array);

// Throws if `array` was changed in place, unrecorded, since its node made it.
void RequireCurrentHistory(const ArrayState& array);

// Throws unless `node` is a leaf, or was recorded in the present trace or outside all, as this
// thread now is. A replay could not follow any other.
void RequireSameTrace(const TapeNode* node);

// Throws if a part of the gradient of `array`, which has a history, would bypass it.
void RequireWholeGradient(std::string_view caller, const NDArray& array);

}  // namespace tally::internal
