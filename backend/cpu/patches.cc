#include "tally/backend/cpu/patches.h"

#include <algorithm>

namespace tally::internal {

Patches::Patches(const Convolution& conv, const Bands& bands, WorkspaceCutter& workspace)
    : conv_(conv),
      band_rows_(bands.rows()),
      pads_(conv.rows.padding > 0 || conv.columns.padding > 0),
      width_(conv.columns.input + 2 * conv.columns.padding),
      corners_(workspace.Take<int64_t>(band_rows_ * conv.columns.output)),
      taps_(workspace.Take<int64_t>(conv.patch_size())),
      padded_(workspace, bands.slices(),
              pads_ ? conv.rows.Reach(band_rows_) * width_ * conv.group_inputs() : 0) {}

void Patches::FillTables() const {
  const Pixels x =
      pads_ ? Pixels::Dense(nullptr, width_, conv_.group_inputs()) : Pixels::Of(conv_.x, {}, 0);
  int64_t* corner = corners_;
  for (int64_t row = 0; row < band_rows_; ++row) {
    for (int64_t column = 0; column < conv_.columns.output; ++column) {
      *corner++ =
          row * conv_.rows.stride * x.row_stride + column * conv_.columns.stride * x.column_stride;
    }
  }
  int64_t* tap = taps_;
  for (int64_t i = 0; i < conv_.rows.kernel; ++i) {
    for (int64_t j = 0; j < conv_.columns.kernel; ++j) {
      for (int64_t channel = 0; channel < conv_.group_inputs(); ++channel) {
        *tap++ = i * conv_.rows.dilation * x.row_stride +
                 j * conv_.columns.dilation * x.column_stride + channel * x.channel_stride;
      }
    }
  }
}

const float* Patches::Load(int64_t slice, const Band& band) const {
  const int64_t channels = conv_.group_inputs();
  const Pixels x = Pixels::Of(conv_.x, {band.image, band.group}, channels);
  const int64_t top = conv_.rows.Position(band.first_row, 0);
  if (!pads_) return x.From(top, 0).data;

  const int64_t rows = conv_.rows.Reach(band.rows);
  const Pixels padded = Pixels::Dense(padded_[slice], width_, channels);
  std::fill_n(padded.data, rows * padded.row_stride, 0.0F);
  const int64_t begin = std::max<int64_t>(top, 0);
  const int64_t end = std::min(top + rows, conv_.rows.input);
  if (begin < end) {
    CopyPixels(x.From(begin, 0), padded.From(begin - top, conv_.columns.padding), end - begin,
               conv_.columns.input, channels);
  }
  return padded.data;
}

}  // namespace tally::internal
