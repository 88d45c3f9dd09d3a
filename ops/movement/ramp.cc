#include <cmath>

#include "tally/imperative/invoke.h"
#include "tally/ops/creation.h"
#include "tally/ops/movement/ramp_op.h"

namespace tally {
namespace internal {
namespace {

// Infer makes the checks, but under the name of the function that the user called.
NDArray NewRamp(const Device& device, const Ramp& ramp, DType dtype) {
  const RampOp op(ramp, Widened(dtype));
  op.Infer({});
  return Invoke(op, {}, {}, {.device = &StateOf(device), .result_type = dtype}).front();
}

}  // namespace

Specs RampOp::Infer(InputSpecs /*inputs*/) const {
  if (dtype == DType::kBool) Reject("the type is bool, but must be numeric");
  if (ramp.count < 0) Reject("the count is ", ramp.count, ", but must not be negative");
  if (!std::isfinite(ramp.last - ramp.first)) {
    Reject("the ends are ", ramp.first, " and ", ramp.last, ", but must be finite");
  }
  if (ramp.count > 0) RequireRepresentable(std::trunc(ramp.first), dtype);
  if (ramp.count > 1) RequireRepresentable(std::trunc(ramp.last), dtype);
  return {TensorSpec::RowMajor(dtype, {ramp.count})};
}

NDArray SteppedRange(const Device& device, double begin, double end, double step, DType dtype,
                     const Name& name) {
  const OpScope scope("arange", name, Role::kData);
  const double steps = (end - begin) / step;
  const bool arrives = std::isfinite(step) && steps >= 0 && steps < 0x1p53;
  if (!arrives) {
    Reject("steps of ", step, " do not lead from ", begin, " to ", end);
  }
  if (!IsFloating(dtype) && (begin != std::trunc(begin) || step != std::trunc(step))) {
    Reject(dtype, " cannot hold steps of ", step, " from ", begin, "; use a floating type");
  }
  const auto count = static_cast<int64_t>(std::ceil(steps));
  const double last = begin + step * static_cast<double>(count - 1);
  return NewRamp(device, {begin, last, step, count, /*turn=*/count}, dtype);
}

}  // namespace internal

NDArray Linspace(const Device& device, double first, double last, int64_t count, DType dtype,
                 const Name& name) {
  const internal::OpScope scope("linspace", name, Role::kData);
  if (!internal::IsFloating(dtype)) {  // As PyTorch does.
    first = std::trunc(first);
    last = std::trunc(last);
  }
  const double step = count > 1 ? (last - first) / static_cast<double>(count - 1) : 0;
  const int64_t turn = count > 1 ? count / 2 : 1;
  return internal::NewRamp(device, {first, last, step, count, turn}, dtype);
}

}  // namespace tally
