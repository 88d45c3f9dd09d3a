// An array as text, laid out as NumPy does.

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "tally/ndarray/array_state.h"

namespace tally {
namespace internal {
namespace {

constexpr int64_t kAbbreviateAbove = 1000;  // Elements.
constexpr int64_t kEdgeItems = 3;

// An array's text, with the values apart so that they can be padded to one width.
struct Piece {
  std::string text;
  bool is_value = false;
};

std::string FormatScalar(const NDArray& scalar) {
  if (IsFloating(scalar.dtype())) return absl::StrFormat("%.6g", scalar.Item<double>());
  if (scalar.dtype() == DType::kBool) return scalar.Item<bool>() ? "true" : "false";
  return std::to_string(scalar.Item<int64_t>());
}

NDArray At(const NDArray& array, int64_t index) {
  const TensorSpec& spec = SpecOf(array);
  TensorSpec inner{.dtype = spec.dtype, .shape = Shape(spec.shape.dims().subspan(1))};
  std::copy(spec.strides.begin() + 1, spec.strides.end(), inner.strides.begin());
  return Alias(array, inner, index * spec.strides[0]);
}

// Reads only the elements that it shows.
void Lay(const NDArray& array, bool abbreviate, size_t depth, std::vector<Piece>& pieces) {
  const int rank = array.shape().rank();
  if (rank == 0) return pieces.push_back({FormatScalar(array), true});
  const std::string separator =
      rank == 1 ? ", " : "," + std::string(rank - 1, '\n') + std::string(depth + 1, ' ');
  const int64_t size = array.shape()[0];
  pieces.push_back({"["});
  for (int64_t i = 0; i < size; ++i) {
    if (i > 0) pieces.push_back({separator});
    if (abbreviate && i == kEdgeItems && size > 2 * kEdgeItems) {
      pieces.push_back({"..." + separator});
      i = size - kEdgeItems;
    }
    Lay(At(array, i), abbreviate, depth + 1, pieces);
  }
  pieces.push_back({"]"});
}

}  // namespace
}  // namespace internal

std::ostream& operator<<(std::ostream& out, const NDArray& array) {
  if (!array.defined()) return out << "(no array)";
  const int64_t size = array.shape().num_elements();
  std::vector<internal::Piece> pieces;
  if (size == 0) {
    pieces.push_back({"[]"});
  } else {
    internal::Lay(array, size > internal::kAbbreviateAbove, 0, pieces);
  }
  size_t width = 0;
  for (const internal::Piece& piece : pieces) {
    if (piece.is_value && array.shape().rank() > 1) width = std::max(width, piece.text.size());
  }
  for (const internal::Piece& piece : pieces) {
    if (piece.is_value && piece.text.size() < width) {
      out << std::string(width - piece.text.size(), ' ');
    }
    out << piece.text;
  }
  return out << " " << array.dtype() << " " << array.shape() << " on " << array.device();
}

}  // namespace tally
