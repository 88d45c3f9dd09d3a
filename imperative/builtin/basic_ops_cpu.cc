#include "tally/imperative/builtin/basic_ops.h"

#include <algorithm>

#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/builtin/convert_cpu.h"
#include "tally/imperative/builtin/elementwise_cpu.h"

namespace tally::internal {
namespace {

template <typename To, typename From>
void CopyRun(const ContiguousRun& run) {
  ConvertRun(static_cast<const From*>(run.inputs[0]), run.size, static_cast<To*>(run.output));
}

}  // namespace

void FillOp::Run(const CpuCall& call) const {
  VisitDType(spec.dtype, [&]<typename T>() {
    ForEachRun(call, [&](const ContiguousRun& run) {
      std::fill_n(static_cast<T*>(run.output), run.size, static_cast<T>(value));
    });
  });
}

void CopyOp::Run(const CpuCall& call) const {
  const TensorView& input = call.inputs[0];
  if (input.dtype == dtype && TryTranspose(input, call.outputs[0], call.parallel)) return;
  ForEachRun(call, VisitDType(dtype, [&]<typename To>() {
               return VisitDType(input.dtype, []<typename From>() { return &CopyRun<To, From>; });
             }));
}

template void Elementwise<AddFormula>::Run(const CpuCall&) const;

}  // namespace tally::internal
