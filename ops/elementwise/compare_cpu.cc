// These loops are plain enough for the compiler to make vector code of them, for every type.

#include <cstdint>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/ops/elementwise/compare_op.h"

namespace tally::internal {
namespace {

template <typename T, typename Test, typename... Operands>
void CompareRun(Test test, int64_t size, void* output, const Operands*... operands) {
  auto* const results = static_cast<uint8_t*>(output);
  for (int64_t i = 0; i < size; ++i) results[i] = test(static_cast<const T*>(operands)[i]...);
}

template <typename T>
void ChooseRun(const ContiguousRun& run) {
  const auto* const conditions = static_cast<const uint8_t*>(run.inputs[0]);
  const auto* const a = static_cast<const T*>(run.inputs[1]);
  const auto* const b = static_cast<const T*>(run.inputs[2]);
  auto* const results = static_cast<T*>(run.output);
  for (int64_t i = 0, size = run.size; i < size; ++i) {
    const T if_true = a[i];  // Reading both leaves nothing to branch around.
    const T if_false = b[i];
    results[i] = conditions[i] != 0 ? if_true : if_false;
  }
}

}  // namespace

void CompareOp::Run(const CpuCall& call) const {
  VisitOrdered(call.inputs[0].dtype, [&]<typename T>() {
    ForEachRun(call, [&](const ContiguousRun& run) {
      const auto& [size, output, inputs] = run;
      if (number) {
        CompareRun<T>(RelationTo<T>(relation, *number), size, output, inputs[0]);
      } else {
        CompareRun<T>(relation, size, output, inputs[0], inputs[1]);
      }
    });
  });
}

void WhereOp::Run(const CpuCall& call) const {
  VisitOrdered(call.outputs[0].dtype, [&]<typename T>() { ForEachRun(call, ChooseRun<T>); });
}

}  // namespace tally::internal
