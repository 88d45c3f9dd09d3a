#include "tally/backend/cpu/convolution/image_bands.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace tally::internal {
namespace {

constexpr int64_t kBandFloats = 8192;  // Of input and output: a first-level cache.
constexpr int64_t kLeastBandPixels = 64;

constexpr int64_t kMostSlices = 16;
constexpr int64_t kLeastSliceCost = int64_t{1} << 19;
constexpr int64_t kLeastWeightSlicePixels = 512;

}  // namespace

void ForEachPanel(int64_t columns, int64_t rows, const Parallel& parallel,
                  absl::FunctionRef<void(int64_t, int64_t)> visit) {
  const int64_t grain = WholePanels(DivideUp(kTaskElements / 2, rows));
  parallel.ForRanges(columns, grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kPanelColumns) {
      visit(first, std::min(kPanelColumns, end - first));
    }
  });
}

Bands::Bands(const Convolution& conv, int64_t most_slices) : groups_(conv.groups) {
  const bool of_x = conv.pass == Convolution::Pass::kInputGradient;
  height_ = of_x ? conv.rows.input : conv.rows.output;
  width_ = of_x ? conv.columns.input : conv.columns.output;
  const int64_t pixels =
      std::max(kBandFloats / (conv.group_inputs() + conv.group_outputs()), kLeastBandPixels);
  // Where a row of x is cut decides the order of its sums, so a part is cut as the whole call is.
  const Convolution whole = conv.Whole();
  const int64_t for_threads = of_x ? DivideUp(WorthwhileSlices(whole), whole.batch() * groups_)
                                   : DivideUp(most_slices, conv.batch() * groups_);
  const int64_t wanted =
      std::max(DivideUp(conv.rows.output * conv.columns.output, pixels), for_threads);
  rows_ = DivideUp(height_, wanted);
  down_ = DivideUp(height_, rows_);

  // Where a row of x is cut, both sides compute the patches that lie across the cut.
  const int64_t least_columns = std::max(kLeastBandPixels, of_x ? 8 * conv.columns.Reach(1) : 0);
  columns_ =
      DivideUp(width_, std::max<int64_t>(std::min(wanted / height_, width_ / least_columns), 1));
  across_ = DivideUp(width_, columns_);
  count_ = conv.batch() * down_ * across_ * groups_;
  slices_ = std::min(count_, most_slices);
}

Band Bands::At(int64_t index) const {
  const int64_t place = index / groups_;
  const int64_t row = place / across_ % down_ * rows_;
  const int64_t column = place % across_ * columns_;
  return {.image = place / across_ / down_,
          .group = index % groups_,
          .first_row = row,
          .first_column = column,
          .rows = std::min(rows_, height_ - row),
          .columns = std::min(columns_, width_ - column)};
}

void Bands::ForEachIn(int64_t slice, absl::FunctionRef<void(const Band&)> visit) const {
  const int64_t end = FirstIn(slice + 1);
  for (int64_t i = FirstIn(slice); i < end; ++i) visit(At(i));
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
              band.first_row * strides[2] + band.first_column * strides[3],
          strides[2], strides[3], strides[1]};
}

void CopyPixels(const Pixels& from, const Pixels& to, int64_t rows, int64_t width,
                int64_t channels) {
  constexpr int64_t kRun = 4;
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
    if (channels_adjoin && channels % kRun == 0) {  // Copies of a fixed size are inlined.
      for (int64_t column = 0; column < width; ++column) {
        for (int64_t channel = 0; channel < channels; channel += kRun) {
          std::memcpy(target + column * to.column_stride + channel,
                      source + column * from.column_stride + channel, kRun * sizeof(float));
        }
      }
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

Patches::Strips::Strips(const ConvolutionAxis& axis, int64_t outputs)
    : length(axis.Reach(outputs)), tap_step(axis.dilation) {
  const int64_t under_a_tap = (outputs - 1) * axis.stride + 1;
  if (under_a_tap >= axis.dilation) return;
  count = axis.kernel;
  length = tap_step = under_a_tap;
}

Patches::Patches(const Convolution& conv, const Bands& bands, int64_t tasks,
                 WorkspaceCutter& workspace)
    : conv_(conv),
      band_rows_(bands.rows()),
      band_columns_(bands.columns()),
      pads_(conv.rows.padding > 0 || conv.columns.padding > 0),
      down_(conv.rows, band_rows_),
      across_(conv.columns, band_columns_),
      corners_(workspace.Take<int64_t>(bands.pixels())),
      taps_(workspace.Take<int64_t>(conv.patch_size())),
      padded_(workspace, tasks, pads_ ? down_.size() * across_.size() * conv.group_inputs() : 0) {}

void Patches::FillTables() const {
  const Pixels x = pads_ ? Padded(nullptr) : Pixels::Of(conv_.x, {}, 0);
  const int64_t row_step = (pads_ ? down_.tap_step : conv_.rows.dilation) * x.row_stride;
  const int64_t column_step = (pads_ ? across_.tap_step : conv_.columns.dilation) * x.column_stride;
  int64_t* corner = corners_;
  for (int64_t row = 0; row < band_rows_; ++row) {
    for (int64_t column = 0; column < band_columns_; ++column) {
      *corner++ =
          row * conv_.rows.stride * x.row_stride + column * conv_.columns.stride * x.column_stride;
    }
  }
  int64_t* tap = taps_;
  for (int64_t i = 0; i < conv_.rows.kernel; ++i) {
    for (int64_t j = 0; j < conv_.columns.kernel; ++j) {
      for (int64_t channel = 0; channel < conv_.group_inputs(); ++channel) {
        *tap++ = i * row_step + j * column_step + channel * x.channel_stride;
      }
    }
  }
}

const float* Patches::Load(int64_t task, const Band& band) const {
  const int64_t channels = conv_.group_inputs();
  const Pixels x = Pixels::Of(conv_.x, {band.image, band.group}, channels);
  if (!pads_) {
    return x.From(band.first_row * conv_.rows.stride, band.first_column * conv_.columns.stride)
        .data;
  }

  const Pixels padded = Padded(padded_[task]);
  std::fill_n(padded.data, down_.size() * padded.row_stride, 0.0F);
  for (int64_t i = 0; i < down_.count; ++i) {
    const int64_t top = conv_.rows.Position(band.first_row, i);
    const int64_t row = std::max<int64_t>(top, 0);
    const int64_t rows = std::min(top + down_.length, conv_.rows.input) - row;
    for (int64_t j = 0; j < across_.count; ++j) {
      const int64_t left = conv_.columns.Position(band.first_column, j);
      const int64_t column = std::max<int64_t>(left, 0);
      const int64_t columns = std::min(left + across_.length, conv_.columns.input) - column;
      if (rows <= 0 || columns <= 0) continue;
      CopyPixels(x.From(row, column),
                 padded.From(i * down_.length + row - top, j * across_.length + column - left),
                 rows, columns, channels);
    }
  }
  return padded.data;
}

}  // namespace tally::internal
