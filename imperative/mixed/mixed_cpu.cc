#include <exception>
#include <mutex>

#include "tally/backend/cpu/simd/convert.h"
#include "tally/backend/cpu/strided_loop.h"
#include "tally/imperative/mixed/mixed_op.h"
#include "tally/imperative/mixed/widening.h"

namespace tally::internal {

void CopyRounded(const CpuCall& call, const TensorView& from, const TensorView& to) {
  CpuCall copy = call;
  copy.inputs = {&from, 1};
  copy.outputs = {&to, 1};
  ForEachRun(copy, [](const ContiguousRun& run) {
    RoundFloats(static_cast<const float*>(run.inputs[0]), run.size,
                static_cast<float*>(run.output));
  });
}

// Of the parts that fail, the first gives the error, as if they ran in turn.
void Widening::RunPartsOnStacks(const CpuCall& call) const {
  CpuCall alone = call;
  alone.parallel = Parallel::Alone();
  std::mutex mutex;
  int64_t failed = parts_;
  std::exception_ptr error;
  call.parallel.For(parts_, [&](int64_t part) {
    alignas(kCpuAlignment) std::byte copies[kStackBytes];
    try {
      RunPart(alone, part, copies);
    } catch (...) {
      const std::scoped_lock lock(mutex);
      if (part > failed) return;
      failed = part;
      error = std::current_exception();
    }
  });
  if (error) std::rethrow_exception(error);
}

void Widening::Run(const CpuCall& call) const {
  if (on_stack_) {
    RunPartsOnStacks(call);
  } else {
    for (int64_t part = 0; part < parts_; ++part) {
      RunPart(call, part, call.workspace.data() + CopiesOffset());
    }
  }
  if (!two_calls_) return;
  const TensorView rows{operands_.back().spec, call.workspace.data()};
  CpuCall rest = call;
  rest.inputs = {&rows, 1};
  rest.workspace = call.workspace.subspan(KernelOffset());
  two_calls_->rest->Launch(rest);
}

void MixedOp::Launch(const CpuCall& call) const {
  if (widens()) return Widening::Of(*inner_, rounded_, call, /*on_gpu=*/false).Run(call);
  (chain_ ? chain_ : inner_)->Launch(call);
}

}  // namespace tally::internal
