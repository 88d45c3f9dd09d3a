#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/random/multinomial_op.h"

namespace tally::internal {

void MultinomialOp::Run(const CpuCall& call) const {
  const TensorView& weights = call.inputs[0];
  const RandomKey key = *call.inputs[1].As<RandomKey>();
  auto* const result = call.outputs[0].As<int64_t>();
  const int64_t length = weights.shape[-1];
  const int64_t grain = DivideUp(kTaskElements, length + 32 * count);
  VisitFloating(weights.dtype, [&]<typename T>() {
    call.parallel.ForRanges(weights.size() / length, grain, [&](int64_t begin, int64_t end) {
      // The rows of a task reuse one tree, which stays in the cache.
      const SumTree<T> tree{reinterpret_cast<T*>(call.workspace.data()) + 2 * begin * length,
                            length};
      for (int64_t row = begin; row < end; ++row) {
        for (int64_t i = 0; i < length; ++i) tree.SetLeaf(i, weights.As<T>()[row * length + i]);
        for (int64_t node = length - 1; node > 0; --node) tree.AddUp(node);
        for (int64_t i = row * count; i < (row + 1) * count; ++i) {
          result[i] = tree.Draw(Philox(key, offset + i), replaces);
        }
      }
    });
  });
  RequireIndicesWithin(0, length, *this, {.inputs = call.outputs}, /*input=*/0);
}

}  // namespace tally::internal
