// These loops are plain enough for the compiler to make vector code of them, for every type.

#include <cstdint>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/ops/common/ordered_type.h"
#include "tally/ops/elementwise/compare_op.h"

namespace tally::internal {
namespace {

template <typename T, typename Test, typename... Operands>
void CompareStretch(Test test, int64_t size, void* output, const Operands*... operands) {
  auto* const results = static_cast<uint8_t*>(output);
  for (int64_t i = 0; i < size; ++i) results[i] = test(static_cast<const T*>(operands)[i]...);
}

template <typename T>
void ChooseStretch(const Stretch& stretch) {
  const auto* const conditions = static_cast<const uint8_t*>(stretch.inputs[0]);
  const auto* const a = static_cast<const T*>(stretch.inputs[1]);
  const auto* const b = static_cast<const T*>(stretch.inputs[2]);
  auto* const results = static_cast<T*>(stretch.output);
  for (int64_t i = 0, size = stretch.size; i < size; ++i) {
    const T if_true = a[i];  // Reading both leaves nothing to branch around.
    const T if_false = b[i];
    results[i] = conditions[i] != 0 ? if_true : if_false;
  }
}

}  // namespace

void CompareOp::Run(const CpuCall& call) const {
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    ForEachStretch(call, [&](const Stretch& stretch) {
      const auto& [size, output, inputs] = stretch;
      if (number) {
        CompareStretch<T>(RelationTo<T>(relation, *number), size, output, inputs[0]);
      } else {
        CompareStretch<T>(relation, size, output, inputs[0], inputs[1]);
      }
    });
  });
}

void WhereOp::Run(const CpuCall& call) const {
  VisitOrdered(call.outputs[0].dtype,
               [&]<typename T>() { ForEachStretch(call, ChooseStretch<T>); });
}

}  // namespace tally::internal
