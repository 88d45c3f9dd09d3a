#include "tally/base/tensor_spec.h"

#include <algorithm>
#include <numeric>
#include <ostream>
#include <stdexcept>
#include <utility>

std::ostream& tally::operator<<(std::ostream& out, DType dtype) {
  return out << internal::ToString(dtype);
}

namespace tally::internal {

std::string_view ToString(DType dtype) {
  switch (dtype) {
    case DType::kFloat32:
      return "float32";
    case DType::kFloat64:
      return "float64";
    case DType::kInt32:
      return "int32";
    case DType::kInt64:
      return "int64";
    case DType::kUInt8:
      return "uint8";
    case DType::kBool:
      return "bool";
    case DType::kBFloat16:
      return "bfloat16";
  }
  throw std::out_of_range("no such DType");
}

TensorSpec TensorSpec::RowMajor(DType dtype, const Shape& shape) {
  TensorSpec spec{.dtype = dtype, .shape = shape};
  int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    spec.strides[axis] = stride;
    stride *= std::max<int64_t>(shape[axis], 1);
  }
  return spec;
}

size_t TensorSpec::ExtentBytes() const {
  if (size() == 0) return 0;
  int64_t last = 0;
  for (int axis = 0; axis < shape.rank(); ++axis) last += (shape[axis] - 1) * strides[axis];
  return static_cast<size_t>(last + 1) * SizeOf(dtype);
}

TensorSpec TensorSpec::Compacted() const {
  if (IsRowMajor()) return RowMajor(dtype, shape);
  const auto axes = AxesInMemoryOrder(*this);
  TensorSpec spec{.dtype = dtype, .shape = shape};
  int64_t stride = 1;
  for (int i = shape.rank() - 1; i >= 0; --i) {
    spec.strides[axes[i]] = stride;
    stride *= shape[axes[i]];
  }
  return spec;
}

bool TensorSpec::SameLayout(const TensorSpec& other) const {
  if (shape != other.shape) return false;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    if (shape[axis] > 1 && strides[axis] != other.strides[axis]) return size() == 0;
  }
  return true;
}

std::array<int, Shape::kMaxRank> AxesInMemoryOrder(const TensorSpec& spec) {
  std::array<int, Shape::kMaxRank> axes{};
  std::iota(axes.begin(), axes.end(), 0);
  // Broadcast axes and axes of size one have no place in memory, so they keep the one they have.
  const auto placed = [&](int axis) { return spec.shape[axis] > 1 && spec.strides[axis] != 0; };
  for (int i = 0; i < spec.shape.rank(); ++i) {
    for (int j = i + 1; j < spec.shape.rank(); ++j) {
      if (placed(axes[i]) && placed(axes[j]) && spec.strides[axes[i]] < spec.strides[axes[j]]) {
        std::swap(axes[i], axes[j]);
      }
    }
  }
  return axes;
}

}  // namespace tally::internal
