// How a convolution on the CPU divides a batch, and moves its parts to and from the workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/functional/function_ref.h"
#include "tally/backend/convolution.h"
#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gathered_product.h"
#include "tally/backend/kernel.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

inline int64_t WholePanels(int64_t columns) {
  return DivideUp(columns, kPanelColumns) * kPanelColumns;
}

// Fills a panel with `count` values that are `stride` apart, then zeros.
inline void GatherPanel(const float* from, int64_t stride, int64_t count, float* panel) {
  std::fill_n(panel, kPanelColumns, 0.0F);
  for (int64_t i = 0; i < count; ++i) panel[i] = from[i * stride];
}

inline void ScatterPanel(const float* panel, int64_t count, float* to, int64_t stride) {
  for (int64_t i = 0; i < count; ++i) to[i * stride] = panel[i];
}

// Calls visit(first column, count) for each panel of a matrix, in parallel.
void ForEachPanel(int64_t columns, int64_t rows, const Parallel& parallel,
                  absl::FunctionRef<void(int64_t, int64_t)> visit);

inline void FillMultiples(int64_t* table, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) table[i] = i * step;
}

// Cuts a workspace into aligned arrays. Without a workspace, it only adds up their sizes.
class WorkspaceCutter {
 public:
  explicit WorkspaceCutter(std::byte* workspace = nullptr) : workspace_(workspace) {}

  template <typename T>
  T* Take(int64_t count) {
    T* array = workspace_ != nullptr ? reinterpret_cast<T*>(workspace_ + bytes_) : nullptr;
    bytes_ += AlignUp(count * sizeof(T), kCpuAlignment);
    return array;
  }

  size_t bytes() const { return bytes_; }

 private:
  std::byte* workspace_;
  size_t bytes_ = 0;
};

// An array of floats for each slice. A panel may overhang its end.
class SliceArrays {
 public:
  SliceArrays(WorkspaceCutter& workspace, int64_t slices, int64_t size)
      : stride_(size > 0 ? WholePanels(size) + kPanelColumns : 0),
        data_(workspace.Take<float>(slices * stride_)) {}

  float* operator[](int64_t slice) const { return data_ + slice * stride_; }

 private:
  int64_t stride_;
  float* data_;
};

// Some whole rows, or a part of one row, of one group of channels of one image.
struct Band {
  int64_t pixels() const { return rows * columns; }

  int64_t image, group, first_row, first_column, rows, columns;
};

// Bands are small enough to stay in the cache. A slice is a run of bands: one task, with its own
// part of the workspace. Both follow from shapes alone.
class Bands {
 public:
  // Of x for the input's gradient, and else of y, in at most `most_slices`.
  Bands(const Convolution& conv, int64_t most_slices);

  // Bands at the edges of an image may have fewer.
  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }
  int64_t pixels() const { return rows_ * columns_; }

  int64_t slices() const { return slices_; }
  void ForEachIn(int64_t slice, absl::FunctionRef<void(const Band&)> visit) const;
  Band LastIn(int64_t slice) const { return At(FirstIn(slice + 1) - 1); }

 private:
  int64_t FirstIn(int64_t slice) const { return count_ * slice / slices_; }
  Band At(int64_t index) const;

  int64_t height_, width_, groups_, rows_, columns_, down_, across_, count_, slices_;
};

// How many tasks the work repays, up to a limit that keeps the workspace small.
int64_t WorthwhileSlices(const Convolution& conv);

// The same for a weight's gradient, where each task also has a whole weight to clear and to add up.
int64_t WorthwhileWeightSlices(const Convolution& conv);

// Adds `slices` arrays of `size` floats, which start `stride` apart, to the first of them in order.
void AddSlices(float* first, int64_t stride, int64_t slices, int64_t size,
               const Parallel& parallel);

// A view of a grid of pixels. Strides count floats.
struct Pixels {
  // Starts at the band's first pixel and its group's first channel.
  static Pixels Of(const TensorView& images, const Band& band, int64_t channels);
  static Pixels Dense(float* data, int64_t width, int64_t channels) {
    return {data, width * channels, channels, 1};
  }

  Pixels From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride,
            channel_stride};
  }

  float* data;
  int64_t row_stride, column_stride, channel_stride;
};

void CopyPixels(const Pixels& from, const Pixels& to, int64_t rows, int64_t width,
                int64_t channels);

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
