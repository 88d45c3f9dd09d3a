#pragma once

#include <cstdint>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/convolution/image_bands.h"

namespace tally::internal {

// The patches of x under a band of y. Element k of pixel i's patch is at corners[i] + taps[k].
class Patches {
 public:
  Patches(const Convolution& conv, const Bands& bands, int64_t tasks, WorkspaceCutter& workspace);

  void FillTables() const;  // Before any other call.

  std::span<const int64_t> corners(const Band& band) const {
    return {corners_, corners_ + band.pixels()};
  }
  std::span<const int64_t> taps() const { return {taps_, taps_ + conv_.patch_size()}; }

  // What the tables are offsets into: x itself, or a padded copy of what the band reads.
  const float* Load(int64_t task, const Band& band) const;

 private:
  // What a band reads along one axis, as it lies in the padded copy. That is one strip of the
  // input, or one for each tap if dilation leaves gaps between them.
  struct Strips {
    Strips(const ConvolutionAxis& axis, int64_t outputs);
    int64_t size() const { return count * length; }

    int64_t count = 1;
    int64_t length;
    int64_t tap_step;
  };

  Pixels Padded(float* data) const {
    return Pixels::Dense(data, across_.size(), conv_.group_inputs());
  }

  const Convolution& conv_;
  int64_t band_rows_, band_columns_;
  bool pads_;
  Strips down_, across_;
  int64_t* corners_;
  int64_t* taps_;
  SliceArrays padded_;
};

}  // namespace tally::internal
