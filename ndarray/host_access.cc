// Reads arrays into the host's memory, and prints them. It takes nothing from a pool, so looking at
// a value never changes a profile.

#include <algorithm>
#include <array>
#include <cstring>
#include <ostream>
#include <string>
#include <type_traits>
#include <vector>

#include "absl/strings/str_format.h"
#include "tally/base/guards.h"
#include "tally/base/message.h"
#include "tally/ndarray/array_state.h"

namespace tally {
namespace internal {
namespace {

void RequireReadable(const ArrayState& array) {
  if (array.device->runtime.options.dry_run) {
    Reject(array.name.view(), " cannot be read in a dry run, which computes no values; skip the ",
           "read where Runtime::dry_run() is true");
  }
  if (context.tracer != nullptr) {
    Reject(array.name.view(), " cannot be read inside a captured function or hybridized block, ",
           "which runs once and without values; return the array, and read it after the call");
  }
  array.buffer->RequireInReach();
}

void Download(const ArrayState& array, void* host) {
  const Access access{&array.buffer->variable(), Use::kRead};
  array.device->runtime.scheduler.Run(
      [&] { array.device->backend->Download(host, array.View().data, array.spec.ExtentBytes()); },
      {&access, 1});
}

// Calls `visit` with each element's offset, in row-major order.
template <typename Visit>
void ForEachOffset(const TensorSpec& spec, Visit visit) {
  std::array<int64_t, Shape::kMaxRank> index{};
  int64_t offset = 0;
  for (int64_t left = spec.size(); left > 0; --left) {
    visit(offset);
    for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
      offset += spec.strides[axis];
      if (++index[axis] < spec.shape[axis]) break;
      offset -= std::exchange(index[axis], 0) * spec.strides[axis];
    }
  }
}

// Every value fits a double or an int64_t, so these two are the only forms that need gathering.
template <typename Wide>
std::vector<Wide> Gather(const ArrayState& array) {
  std::vector<std::byte> bytes(array.spec.ExtentBytes());
  Download(array, bytes.data());
  std::vector<Wide> values;
  values.reserve(array.spec.size());
  VisitDType(array.spec.dtype, [&]<typename Stored>() {
    ForEachOffset(array.spec, [&](int64_t offset) {
      Stored value;
      std::memcpy(&value, &bytes[offset * sizeof(Stored)], sizeof(Stored));
      values.push_back(static_cast<Wide>(value));
    });
  });
  return values;
}

template <typename T>
std::vector<T> ReadConverted(const ArrayState& array) {
  if constexpr (std::is_floating_point_v<T>) {
    const std::vector<double> values = Gather<double>(array);
    return {values.begin(), values.end()};
  } else {
    if (IsFloating(array.spec.dtype)) {
      Reject(array.name.view(), " holds ", array.spec.dtype, ", so it cannot be read as ",
             kDTypeOf<T>, "; Cast it first");
    }
    const std::vector<int64_t> values = Gather<int64_t>(array);
    for (const int64_t value : values) {
      if (static_cast<int64_t>(static_cast<T>(value)) != value) {
        Reject(array.name.view(), " holds ", value, ", which cannot be read as ", kDTypeOf<T>);
      }
    }
    return {values.begin(), values.end()};
  }
}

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

template <Element T>
std::vector<T> NDArray::ToVector() const {
  const internal::ArrayState& state = internal::StateOf(*this);
  internal::RequireReadable(state);
  if constexpr (!std::is_same_v<T, bool>) {  // std::vector<bool> packs its bits.
    if (state.spec.dtype == internal::kDTypeOf<T> && state.spec.IsRowMajor()) {
      std::vector<T> values(state.spec.size());
      internal::Download(state, values.data());
      return values;
    }
  }
  return internal::ReadConverted<T>(state);
}

template <Element T>
T NDArray::Item() const {
  if (shape().num_elements() != 1) {
    internal::Reject("Item needs exactly one element, but ", name(), " has shape ", shape());
  }
  return ToVector<T>().front();
}

template std::vector<float> NDArray::ToVector() const;
template std::vector<double> NDArray::ToVector() const;
template std::vector<int32_t> NDArray::ToVector() const;
template std::vector<int64_t> NDArray::ToVector() const;
template std::vector<uint8_t> NDArray::ToVector() const;
template std::vector<bool> NDArray::ToVector() const;
template float NDArray::Item() const;
template double NDArray::Item() const;
template int32_t NDArray::Item() const;
template int64_t NDArray::Item() const;
template uint8_t NDArray::Item() const;
template bool NDArray::Item() const;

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
