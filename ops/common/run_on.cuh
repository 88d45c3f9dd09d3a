#pragma once

#include <initializer_list>

#include "tally/backend/cuda/cuda_call.h"

namespace tally::internal {

// Runs the kernel of `op`, which needs no workspace, as one step of another operator's call.
template <typename Step>
void RunOn(const Step& op, CudaCall call, std::initializer_list<TensorView> inputs,
           const TensorView& output) {
  call.inputs = {inputs.begin(), inputs.size()};
  call.outputs = {&output, 1};
  op.Run(call);
}

}  // namespace tally::internal
