// On a GPU, a convolution's weight and its gradient have channels last, so Reshape gives a copy
// where the CPU gives a view. A change to that copy would be lost, and is refused.
#pragma once

#include <string_view>

#include "tally/backend/convolution.h"
#include "tally/base/message.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// The name that such a copy is booked under, and so known by in all its views.
inline constexpr std::string_view kWeightCopy = "row_major_weight";

inline bool IsChannelsLastWeight(const ArrayState& array) {
  if (!array.device->target.is_gpu || array.spec.shape.rank() <= 2) return false;
  if (!HasChannelsLast(array.spec)) return false;
  const Label label = array.buffer->label();
  // The gradient of any other array lies as it would on the CPU.
  const bool is_gradient =
      label.role == Role::kGradient && label.naming == Label::Naming::kByParameter;
  return label.role == Role::kParameter || is_gradient;
}

inline void RejectWriteToWeightCopy(const ArrayState& target) {
  if (!target.device->target.is_gpu || target.buffer->label().name.view() != kWeightCopy) return;
  Reject(
      "its target is a Reshape of a convolution's weight or of its gradient, which on a GPU ",
      "is a copy; change the array itself, as in array.CopyFrom(Reshape(values, array.shape()))");
}

}  // namespace tally::internal
