#include "tally/ops/random.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/runtime_state.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/random/random_op.h"

namespace tally {
namespace internal {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

void RequireFiniteFloat(double value, std::string_view what) {
  if (!(std::abs(value) <= std::numeric_limits<float>::max())) {
    Reject(what, " is ", value, ", but must be finite in float32");
  }
}

template <typename Bound>
void RequireOrdered(Bound low, Bound high) {
  if (low >= high) Reject("low is ", low, ", but must be less than high, which is ", high);
}

Specs NewValues(DType dtype, const Shape& shape) {
  RequireKnownSizes(shape);
  return {TensorSpec::RowMajor(dtype, shape)};
}

NDArray Generate(const Operator& op, const Device& device, const Name& name) {
  return Invoke(op, {}, name, {.device = &StateOf(device), .role = Role::kData}).front();
}

}  // namespace

float UniformOp::Lowest() const {
  const auto nearest = static_cast<float>(low);
  return nearest < low ? std::nextafter(nearest, kInfinity) : nearest;
}

float UniformOp::Highest() const { return std::nextafter(static_cast<float>(high), -kInfinity); }

Specs UniformOp::Infer(InputSpecs /*inputs*/) const {
  RequireFiniteFloat(low, "low");
  RequireFiniteFloat(high, "high");
  RequireOrdered(low, high);
  RequireFiniteFloat(static_cast<float>(high) - Lowest(), "high - low");
  if (Lowest() > Highest()) {
    Reject("high is only ", high - low, " above low, which float32 cannot resolve at ", low);
  }
  return NewValues(DType::kFloat32, shape);
}

Attributes RandomOp::WithKey(Attributes attributes) const {
  if (!fixed) return attributes;
  attributes.emplace_back(
      "key", std::vector{static_cast<int64_t>(fixed->seed), static_cast<int64_t>(fixed->stream)});
  return attributes;
}

StepValues RandomOp::NextStep(RandomSource& random) const {
  return {.random = fixed ? *fixed : random.Draw()};
}

Specs NormalOp::Infer(InputSpecs /*inputs*/) const {
  RequireFiniteFloat(mean, "mean");
  RequireFiniteFloat(stddev, "stddev");
  if (stddev < 0) Reject("stddev is ", stddev, ", but must not be negative");
  return NewValues(DType::kFloat32, shape);
}

Specs RandomIntOp::Infer(InputSpecs /*inputs*/) const {
  RequireOrdered(low, high);
  return NewValues(DType::kInt64, shape);
}

void RequireDropoutRate(double rate) {
  if (std::isnan(rate) || rate < 0 || rate > 1) {
    Reject("the rate is ", rate, ", but must be in [0, 1]");
  }
}

uint32_t DropoutOp::Threshold() const {
  return static_cast<uint32_t>(std::min(rate * 0x1p32, 0x1p32 - 1));
}

double DropoutOp::Scale() const { return rate == 1 ? 0 : 1 / (1 - rate); }

Specs DropoutOp::Infer(InputSpecs inputs) const {
  RequireDropoutRate(rate);
  RequireFloating(inputs[0], "the input");
  return {TensorSpec::RowMajor(inputs[0].dtype, inputs[0].shape)};
}

Splits DropoutOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, 1, inputs[0].shape.rank());
}

std::shared_ptr<const Operator> DropoutOp::ForPart(const CallPart& part) const {
  return std::make_shared<DropoutOp>(rate, offset + part.Offset(part.inputs[0].size()));
}

void DropoutOp::Save(Saver& saver) const { saver.Input(kKey); }

void DropoutOp::Gradient(Backprop& backprop) const {
  backprop.ChainRule(*this, backprop.Input(kKey));
}

}  // namespace internal

NDArray RandomUniform(const Device& device, const Shape& shape, double low, double high,
                      const Name& name) {
  return internal::Generate(internal::UniformOp(shape, low, high), device, name);
}

NDArray RandomNormal(const Device& device, const Shape& shape, double mean, double stddev,
                     const Name& name) {
  return internal::Generate(internal::NormalOp(shape, mean, stddev), device, name);
}

NDArray RandomInt(const Device& device, const Shape& shape, int64_t low, int64_t high,
                  const Name& name) {
  return internal::Generate(internal::RandomIntOp(shape, low, high), device, name);
}

NDArray ApplyDropout(const NDArray& x, double rate, const Name& name) {
  const internal::DropoutOp op(rate);
  const internal::OpScope scope(op.name(), name);
  op.Infer({&internal::SpecOf(x), 1});  // Outside training too, to fail early.
  if (!internal::context.training || rate == 0) return x;
  internal::DeviceState& device = *internal::StateOf(x).device;
  if (device.dropout) return device.dropout->Apply(x, rate, name);
  return Apply(op, name, x, Invoke(internal::RandomKeyOp(), {}, name, {.device = &device}).front());
}

}  // namespace tally
