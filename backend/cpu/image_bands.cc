#include "tally/backend/cpu/image_bands.h"

#include <algorithm>
#include <bit>

namespace tally::internal {
namespace {

constexpr int64_t kBandFloats = 8192;  // Of input and output: a first-level cache.
constexpr int64_t kLeastBandPixels = 64;

constexpr int64_t kMostSlices = 16;
constexpr int64_t kLeastSliceCost = int64_t{1} << 19;
constexpr int64_t kLeastWeightSlicePixels = 512;

}  // namespace

Bands::Bands(const Convolution& conv, int64_t height, int64_t most_slices)
    : height_(height), groups_(conv.groups) {
  const int64_t pixels =
      std::max(kBandFloats / (conv.group_inputs() + conv.group_outputs()), kLeastBandPixels);
  const int64_t wanted = std::max(DivideUp(conv.rows.output * conv.columns.output, pixels),
                                  DivideUp(most_slices, conv.batch() * groups_));
  rows_ = DivideUp(height, wanted);
  per_image_ = DivideUp(height, rows_);
  count_ = conv.batch() * per_image_ * groups_;
  slices_ = std::min(count_, most_slices);
}

void Bands::ForEachIn(int64_t slice, absl::FunctionRef<void(const Band&)> visit) const {
  for (int64_t i = count_ * slice / slices_; i < count_ * (slice + 1) / slices_; ++i) {
    const int64_t first_row = i / groups_ % per_image_ * rows_;
    visit({i / groups_ / per_image_, i % groups_, first_row, std::min(rows_, height_ - first_row)});
  }
}

int64_t WorthwhileSlices(const Convolution& conv) {
  const auto slices = std::clamp<int64_t>(conv.Cost() / kLeastSliceCost, 1, kMostSlices);
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(slices)));  // Shares out evenly.
}

int64_t WorthwhileWeightSlices(const Convolution& conv) {
  const int64_t pixels = conv.y.size() / conv.y.shape[1];
  const auto slices = static_cast<uint64_t>(DivideUp(pixels, kLeastWeightSlicePixels));
  return std::min(static_cast<int64_t>(std::bit_floor(slices)), WorthwhileSlices(conv));
}

void AddSlices(float* first, int64_t stride, int64_t slices, int64_t size,
               const Parallel& parallel) {
  if (slices == 1) return;
  parallel.ForRanges(size, 4 * kTaskElements / kMostSlices, [=](int64_t begin, int64_t end) {
    for (int64_t slice = 1; slice < slices; ++slice) {
      for (int64_t i = begin; i < end; ++i) first[i] += first[slice * stride + i];
    }
  });
}

Pixels Pixels::Of(const TensorView& images, const Band& band, int64_t channels) {
  const Strides& strides = images.strides;
  return {images.As<float>() + band.image * strides[0] + band.group * channels * strides[1] +
              band.first_row * strides[2],
          strides[2], strides[3], strides[1]};
}

void CopyPixels(const Pixels& from, const Pixels& to, int64_t rows, int64_t width,
                int64_t channels) {
  const bool channels_adjoin =
      channels == 1 || (from.channel_stride == 1 && to.channel_stride == 1);
  const bool pixels_adjoin = from.column_stride == channels && to.column_stride == channels;
  for (int64_t row = 0; row < rows; ++row) {
    const float* source = from.From(row, 0).data;
    float* target = to.From(row, 0).data;
    if (channels_adjoin && pixels_adjoin) {
      std::copy_n(source, width * channels, target);
      continue;
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      for (int64_t column = 0; column < width; ++column) {
        target[column * to.column_stride + channel * to.channel_stride] =
            source[column * from.column_stride + channel * from.channel_stride];
      }
    }
  }
}

}  // namespace tally::internal
