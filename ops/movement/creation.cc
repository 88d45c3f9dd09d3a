// New arrays: filled, uploaded or copied.

#include "tally/ops/creation.h"

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/cast.h"

namespace tally {
namespace {

using internal::TensorSpec;

NDArray FilledAs(std::string_view op, const Device& device, const TensorSpec& spec, double value,
                 const Name& name) {
  const internal::OpScope scope(op, name, Role::kData);
  return internal::Filled(internal::StateOf(device), spec, value, name);
}

NDArray CopyAs(std::string_view op, const NDArray& x, DType dtype, const Name& name) {
  const internal::OpScope scope(op, name);
  return Apply(internal::CopyOp(dtype), name, x);
}

}  // namespace

NDArray Zeros(const Device& device, const Shape& shape, const Name& name) {
  return FilledAs("zeros", device, TensorSpec::RowMajor(DType::kFloat32, shape), 0, name);
}

NDArray Ones(const Device& device, const Shape& shape, const Name& name) {
  return FilledAs("ones", device, TensorSpec::RowMajor(DType::kFloat32, shape), 1, name);
}

NDArray Full(const Device& device, const Shape& shape, double value, DType dtype,
             const Name& name) {
  return FilledAs("full", device, TensorSpec::RowMajor(dtype, shape), value, name);
}

NDArray ZerosLike(const NDArray& x, const Name& name) {
  return FilledAs("zeros_like", x.device(), internal::SpecOf(x).Compacted(), 0, name);
}

NDArray Cast(const NDArray& x, DType dtype, const Name& name) {
  return CopyAs("cast", x, dtype, name);
}

NDArray NDArray::Clone(const Name& name) const { return CopyAs("clone", *this, dtype(), name); }

NDArray internal::FromHost(const Device& device, DType dtype, const void* values, size_t count,
                           const Shape& shape, const Name& name) {
  const OpScope scope("from_vector", name, Role::kData);
  RequireKnownSizes(shape);
  if (count != static_cast<size_t>(shape.num_elements())) {
    Reject("there are ", count, " values, but shape ", shape, " holds ", shape.num_elements());
  }
  return Uploaded(StateOf(device), TensorSpec::RowMajor(dtype, shape), values);
}

}  // namespace tally
