#pragma once

#include <cstdint>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/image_bands.h"

namespace tally::internal {

// The patches of x under a band of y. Element k of pixel i's patch is at corners[i] + taps[k].
class Patches {
 public:
  Patches(const Convolution& conv, const Bands& bands, WorkspaceCutter& workspace);

  void FillTables() const;  // Before any other call.

  std::span<const int64_t> corners(const Band& band) const {
    return {corners_, corners_ + band.rows * conv_.columns.output};
  }
  std::span<const int64_t> taps() const { return {taps_, taps_ + conv_.patch_size()}; }

  // What the tables are offsets into: x itself, or a padded copy of the rows that the band reads.
  const float* Load(int64_t slice, const Band& band) const;

 private:
  const Convolution& conv_;
  int64_t band_rows_;
  bool pads_;
  int64_t width_;
  int64_t* corners_;
  int64_t* taps_;
  SliceArrays padded_;
};

}  // namespace tally::internal
