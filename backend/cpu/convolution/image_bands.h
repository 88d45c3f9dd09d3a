// How the direct kernels cut images into bands, and move those to and from the workspace.
#pragma once

#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/convolution.h"
#include "tally/backend/cpu/convolution/panels.h"
#include "tally/backend/cpu/convolution/slices.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// Some whole rows, or a part of one row, of one group of channels of one image.
struct Band {
  int64_t pixels() const { return rows * columns; }

  int64_t image, group, first_row, first_column, rows, columns;
};

// Bands are small enough to stay in the cache. A slice is a run of bands: one task, which needs
// scratch space. Both follow from shapes alone.
class Bands {
 public:
  // Of x for the input's gradient, and else of y. They are cut smaller to make up `least` bands.
  Bands(const Convolution& conv, int64_t least);

  // Bands at the edges of an image may have fewer.
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t pixels() const { return rows_ * columns_; }
  int64_t scratch() const { return scratch_; }  // About how many floats a band reaches over.

  int64_t count() const { return count_; }
  Band At(int64_t index) const;
  int64_t FirstPixelOf(const Band& band) const {
    return (band.image * height_ + band.first_row) * width_ + band.first_column;
  }

  int64_t slices() const { return slices_; }
  void ForEachIn(int64_t slice, absl::FunctionRef<void(const Band&)> visit) const;
  Band LastIn(int64_t slice) const { return At(FirstIn(slice + 1) - 1); }

 private:
  int64_t FirstIn(int64_t slice) const { return count_ * slice / slices_; }

  int64_t height_, width_, groups_, rows_, columns_, scratch_, down_, across_, count_, slices_;
};

// A view of a grid of pixels. Strides count elements.
struct Pixels {
  // Starts at the band's first pixel and its group's first channel.
  static Pixels Of(const TensorView& images, const Band& band, int64_t channels);
  static Pixels Dense(float* data, int64_t width, int64_t channels) {
    return {data, width * channels, channels, 1};
  }

  Pixels From(int64_t row, int64_t column) const {
    return {data + (row * row_stride + column * column_stride), row_stride, column_stride,
            channel_stride};
  }

  float* floats() const { return data.As<float>(); }  // If that is what they are.

  MixedOutput data;
  int64_t row_stride, column_stride, channel_stride;
};

// At least one of the two is float32.
void CopyPixels(const Pixels& from, const Pixels& to, int64_t rows, int64_t width,
                int64_t channels);

// The patches of x under a band of y. Element k of pixel i's patch is at corners[i] + taps[k].
class Patches {
 public:
  Patches(const Convolution& conv, const Bands& bands, int64_t slots, WorkspaceCutter& workspace);

  void FillTables() const;  // Before any other call.

  std::span<const int64_t> corners(const Band& band) const {
    return {corners_, corners_ + band.pixels()};
  }
  std::span<const int64_t> taps() const { return {taps_, taps_ + conv_.patch_size()}; }

  // What the tables are offsets into: x itself, or a padded float32 copy of what the band reads.
  const float* Load(int64_t slot, const Band& band) const;
  const float* Loaded(int64_t slot, const Band& band) const;  // The same again.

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

  Pixels Padded(float* data) const;

  const Convolution& conv_;
  int64_t band_rows_, band_columns_;
  bool copies_;
  Strips down_, across_;
  int64_t* corners_;
  int64_t* taps_;
  SliceArrays padded_;
};

}  // namespace tally::internal
