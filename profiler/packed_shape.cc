#include "tally/profiler/packed_shape.h"

#include <span>

#include "absl/numeric/int128.h"
#include "tally/base/message.h"

namespace tally::internal {

std::string PackedShape::Text() const {
  const auto type = static_cast<int>(low_ >> 4 & 15);
  const auto rank = static_cast<size_t>(low_ & 15);
  if (type == 0) return {};
  const auto dtype = static_cast<DType>(type - 1);
  if (rank == kTooLarge) return Message(dtype);
  const int width = kWidths[rank];
  std::array<int64_t, Shape::kMaxRank> sizes{};
  absl::uint128 bits = absl::MakeUint128(high_, low_) >> 8;
  for (size_t axis = rank; axis-- > 0; bits >>= width) {
    sizes[axis] = static_cast<int64_t>(absl::Uint128Low64(bits) & ((uint64_t{1} << width) - 1));
  }
  return Message(dtype, " ", Shape(std::span(sizes).first(rank)));
}

}  // namespace tally::internal
