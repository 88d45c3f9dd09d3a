#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "tally/base/tensor_spec.h"

namespace tally::internal {

// An array's type and shape in 16 bytes, since each row of the ledger has one. The axes share 120
// bits evenly, and if one of them needs more than its share, only the type is kept.
class PackedShape {
 public:
  PackedShape() = default;  // Of plain bytes.

  explicit PackedShape(const TensorSpec& spec) {
    const int width = kWidths[spec.shape.rank()];
    uint64_t all_sizes = 0;
    for (const int64_t size : spec.shape.dims()) {
      Append(static_cast<uint64_t>(size), width);
      all_sizes |= static_cast<uint64_t>(size);
    }
    const int rank = all_sizes >> width == 0 ? spec.shape.rank() : kTooLarge;
    Append(static_cast<uint64_t>((static_cast<int>(spec.dtype) + 1) << 4 | rank), 8);
  }

  std::string Text() const;  // "float32 [32, 10]", or empty.

  uint64_t hash() const { return high_ ^ low_; }
  bool operator==(const PackedShape&) const = default;

 private:
  static constexpr std::array<uint8_t, Shape::kMaxRank + 1> kWidths = {60, 60, 60, 40, 30,
                                                                       24, 20, 17, 15};
  static constexpr int kTooLarge = 15;  // In place of the rank.

  void Append(uint64_t bits, int width) {
    high_ = high_ << width | low_ >> (64 - width);
    low_ = low_ << width | bits;
  }

  uint64_t high_ = 0;
  uint64_t low_ = 0;
};

}  // namespace tally::internal
