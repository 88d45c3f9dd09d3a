#include <algorithm>
#include <iterator>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/ops/fused/fused_op.h"

namespace tally::internal {
namespace {

// A chain's result takes memory from the time of its producer. Where that saves none, the chain
// moves past only this many calls.
constexpr int64_t kMostCallsPassed = 4;

// Which of the calls so far last wrote a value, and which last read or wrote it.
struct LastCalls {
  int64_t writer = -1;
  int64_t user = -1;
};

const Chain* ChainOf(const TracedCall& call) {
  const auto* op = dynamic_cast<const ChainOp*>(call.op.get());
  return op != nullptr ? &op->chain() : nullptr;
}

// Whether `chain` may run when `producer`, which is call `at`, has made each element. Only the
// order in memory matters, so `product` may be a reshaped or transposed view of what it makes.
bool CanFinish(const TracedCall& producer, int64_t at, const TracedCall& chain,
               const ValueView& product, std::span<const LastCalls> last) {
  const ValueView& made = producer.outputs.front();
  const ValueView& result = chain.outputs.front();
  const auto is_ready = [&](const ValueView& input) {
    return input.spec.SameLayout(result.spec) && input.value != result.value &&
           (input == product || last[input.value].writer < at);
  };
  return dynamic_cast<const Producer*>(producer.op.get()) != nullptr && !producer.guarded &&
         !chain.guarded && made.offset == product.offset && made.spec.IsDense() &&
         made.spec.dtype == result.spec.dtype && made.spec.size() == result.spec.size() &&
         result.spec.IsDense() && last[result.value].user < at &&
         std::ranges::all_of(chain.inputs, is_ready);
}

// `producer` becomes the joined call.
void AddEpilogue(TracedCall& producer, const TracedCall& chain, const ValueView& product,
                 bool vanishes) {
  FinishedOp::Parts parts{.producer = producer.op,
                          .producer_inputs = producer.inputs.size(),
                          .product = producer.outputs.front().spec,
                          .chain = *ChainOf(chain)};
  parts.product_input = std::ranges::find(chain.inputs, product) - chain.inputs.begin();
  std::ranges::remove_copy(chain.inputs, std::back_inserter(producer.inputs), product);
  ValueView result = chain.outputs.front();
  result.spec = parts.product;  // The same memory, as the producer's MayOverwrite means it.
  if (vanishes) producer.outputs.clear();
  producer.outputs.insert(producer.outputs.begin(), result);
  parts.outputs.assign(producer.outputs.size(), parts.product);
  producer.cost += chain.cost;
  producer.fused = chain.fused;
  producer.fused.push_back(chain.label);
  producer.op = std::make_shared<FinishedOp>(std::move(parts));
}

}  // namespace

std::vector<TracedCall> FinishInProducers(std::vector<TracedCall> calls, const ValueUses& uses) {
  std::vector<TracedCall> fused;
  std::vector<LastCalls> last(uses.size());
  // Returns the number of the call that took `call` in, or else the next number.
  const auto offer = [&](const TracedCall& call) -> int64_t {
    const int64_t next = std::ssize(fused);
    if (ChainOf(call) == nullptr && !IsFusable(call)) return next;
    const ValueView& product = *std::ranges::max_element(
        call.inputs, {}, [&](const ValueView& input) { return last[input.value].writer; });
    const int64_t at = last[product.value].writer;
    if (at < 0 || !CanFinish(fused[at], at, call, product, last)) return next;
    if (fused[at].op->traits().uses_step() || fused[at].op->traits().checks_indices) return next;
    const bool vanishes = uses.CanVanish(fused[at], {&call, 1});
    if (!vanishes && next - at - 1 > kMostCallsPassed) return next;
    // Storing it for its name alone would cost more memory than running the chain in place.
    if (!vanishes && uses.IsSpentBy(fused[at], {&call, 1})) return next;
    AddEpilogue(fused[at], ChainOf(call) != nullptr ? call : JoinIntoChain({&call, 1}), product,
                vanishes);
    return at;
  };
  for (TracedCall& call : calls) {
    const int64_t at = offer(call);
    for (const ValueView& view : call.inputs) {
      last[view.value].user = std::max(last[view.value].user, at);
    }
    for (const ValueView& view : call.outputs) last[view.value] = {at, at};
    if (at == std::ssize(fused)) fused.push_back(std::move(call));
  }
  return fused;
}

}  // namespace tally::internal
