#include "tally/backend/cpu/cpu_call.h"
#include "tally/base/message.h"
#include "tally/ops/custom.h"

namespace tally {
namespace internal {
namespace {

const TensorView& KernelArray(std::span<const TensorView> arrays, std::string_view what,
                              int index) {
  if (index < 0 || index >= std::ssize(arrays)) {
    Reject("the kernel asks for ", what, " ", index, ", but there are ", arrays.size());
  }
  return arrays[index];
}

void* KernelData(std::span<const TensorView> arrays, std::string_view what, int index,
                 DType dtype) {
  const TensorView& array = KernelArray(arrays, what, index);
  if (array.dtype != dtype) {
    Reject("the kernel takes ", what, " ", index, " for ", dtype, ", but it is ", array.dtype);
  }
  return array.data;
}

std::span<const TensorView> InputsBeforeKey(const KernelArgs& args, bool has_key) {
  return args.inputs.first(args.inputs.size() - (has_key ? 1 : 0));
}

}  // namespace
}  // namespace internal

const Shape& KernelArrays::input_shape(int index) const {
  return internal::KernelArray(internal::InputsBeforeKey(args_, has_key_), "input", index).shape;
}

const Shape& KernelArrays::output_shape(int index) const {
  return internal::KernelArray(args_.outputs, "output", index).shape;
}

const void* KernelArrays::InputData(int index, DType dtype) const {
  return internal::KernelData(internal::InputsBeforeKey(args_, has_key_), "input", index, dtype);
}

void* KernelArrays::OutputData(int index, DType dtype) const {
  return internal::KernelData(args_.outputs, "output", index, dtype);
}

std::span<std::byte> KernelArrays::Workspace() const { return args_.workspace; }

const RandomKey* KernelArrays::random_key() const {
  if (!has_key_)
    internal::Reject("the kernel asks for a random key, but has none; set uses_random");
  return args_.inputs.back().As<const RandomKey>();
}

void KernelArrays::ParallelFor(int64_t count, const std::function<void(int64_t)>& body) const {
  if (parallel_ == nullptr)
    internal::Reject("ParallelFor is for Run; in RunOnGpu, launch a kernel");
  if (count < 0) internal::Reject("ParallelFor has a count of ", count, ", which is negative");
  parallel_->For(count, body);
}

}  // namespace tally
