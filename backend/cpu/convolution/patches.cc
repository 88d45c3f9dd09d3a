#include "tally/backend/cpu/convolution/patches.h"

#include <algorithm>

namespace tally::internal {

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
