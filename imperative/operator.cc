#include "tally/imperative/operator.h"

#include <algorithm>
#include <bit>
#include <ostream>

#include "absl/strings/str_join.h"
#include "tally/base/message.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {

bool Attribute::operator==(const Attribute& other) const {
  const double* mine = std::get_if<double>(&value);
  const double* theirs = std::get_if<double>(&other.value);
  if (name != other.name) return false;
  if (mine == nullptr || theirs == nullptr) return value == other.value;
  return std::bit_cast<uint64_t>(*mine) == std::bit_cast<uint64_t>(*theirs);
}

std::ostream& operator<<(std::ostream& out, const Attribute& attribute) {
  out << attribute.name << '=';
  std::visit(
      [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, bool>) {
          out << (value ? "true" : "false");
        } else if constexpr (std::is_same_v<T, double>) {
          out << Exactly(value);
        } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
          out << '[' << absl::StrJoin(value, ", ") << ']';
        } else {
          out << value;
        }
      },
      attribute.value);
  return out;
}

std::ostream& operator<<(std::ostream& out, const Attributes& attributes) {
  for (size_t i = 0; i < attributes.size(); ++i) out << (i > 0 ? ", " : "") << attributes[i];
  return out;
}

Attributes Joined(Attributes first, const Attributes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Attributes JoinedIf(bool given, Attributes attributes, Attribute attribute) {
  if (given) attributes.push_back(std::move(attribute));
  return attributes;
}

Attributes AttributesOf(const TensorSpec& spec) {
  Attributes attributes = {{"dtype", spec.dtype}, {"shape", ListOf(spec.shape)}};
  if (spec.IsRowMajor()) return attributes;
  const auto strides = std::span(spec.strides).first(spec.shape.rank());
  attributes.emplace_back("strides", std::vector(strides.begin(), strides.end()));
  return attributes;
}

std::vector<int64_t> ListOf(const Shape& shape) {
  return {shape.dims().begin(), shape.dims().end()};
}

void GradientRule::Gradient(Backprop& /*backprop*/) const {
  Reject("Backward: ", name(), " has no gradient");
}

void GradientRule::RecordedGradient(Backprop& backprop) const {
  Reject(backprop.label().Describe(name()), ": ", name(), " has no higher derivative, so Grad ",
         "cannot be recorded through it; for a first derivative, call Grad under PauseRecording");
}

int64_t Operator::Cost(InputSpecs inputs, InputSpecs outputs) const {
  constexpr int64_t kPerElement = 8;  // Moving an element takes as long as this many products.
  int64_t elements = 0;
  for (const TensorSpec& spec : outputs) elements += spec.size();
  for (const TensorSpec& spec : inputs) elements = std::max(elements, spec.size());
  return kPerElement * elements;
}

Splits Operator::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits;
  const Shape& shape = outputs.front().shape;
  if (!formula() || std::ranges::count(inputs, shape, &TensorSpec::shape) != std::ssize(inputs))
    return splits;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    splits.push_back({std::vector(inputs.size(), axis), {axis}});
  }
  return splits;
}

void RequireFloating(const TensorSpec& spec, std::string_view what) {
  if (!IsFloating(spec.dtype)) {
    Reject(what, " is ", spec.dtype, ", but must be float32, float64 or bfloat16; Cast it first");
  }
}

void RequireSameType(InputSpecs inputs) {
  for (const TensorSpec& spec : inputs) {
    if (Widened(spec.dtype) != Widened(inputs.front().dtype)) {
      Reject("the operands are ", inputs.front().dtype, " and ", spec.dtype,
             ", but must have one type; Cast one of them");
    }
  }
}

void RequireKnownSizes(const Shape& shape) {
  if (std::ranges::count(shape.dims(), -1) > 0) Reject("shape ", shape, " has a negative size");
}

// Only broadcasting makes elements overlap: every other view leaves them apart.
void RequireWritable(const TensorSpec& target) {
  for (int axis = 0; axis < target.shape.rank(); ++axis) {
    if (target.strides[axis] != 0 || target.shape[axis] == 1 || target.size() == 0) continue;
    Reject("its target ", target.shape, " is broadcast along axis ", axis,
           ", so its elements share memory; Clone it before changing it in place");
  }
}

}  // namespace tally::internal
