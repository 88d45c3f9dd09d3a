#include "tally/ops/creation.h"

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/ndarray/tracer.h"

namespace tally {
namespace {

using internal::TensorSpec;

NDArray FilledAs(std::string_view op, const Device& device, const TensorSpec& spec, double value,
                 const Name& name) {
  const internal::OpScope scope(internal::LabelFor(op, name, Role::kData));
  return internal::Filled(internal::StateOf(device), spec, value, name);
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

NDArray internal::FromHost(const Device& device, DType dtype, const void* values, size_t count,
                           const Shape& shape, const Name& name) {
  constexpr std::string_view kName = "from_vector";
  const Label label = LabelFor(kName, name, Role::kData);
  Attributed(label, kName, [&] {
    RequireKnownSizes(shape);
    if (count != static_cast<size_t>(shape.num_elements())) {
      Reject("there are ", count, " values, but shape ", shape, " holds ", shape.num_elements());
    }
  });
  NDArray array;
  {
    const TracerGuard untraced(nullptr);
    array = NewArray(StateOf(device), TensorSpec::RowMajor(dtype, shape), label);
    Upload(array, values);
  }
  if (CurrentTracer() == nullptr) return array;
  // A graph keeps the values as a constant. Each replay starts from a copy, which it may change.
  const OpScope scope(label);
  return array.Clone();
}

}  // namespace tally
