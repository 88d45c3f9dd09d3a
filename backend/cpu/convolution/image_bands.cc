#include "tally/backend/cpu/convolution/image_bands.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace tally::internal {
namespace {

constexpr int64_t kBandFloats = 8192;  // Of input and output: a first-level cache.
constexpr int64_t kLeastBandPixels = 64;

void CopyElements(const float* from, int64_t size, float* to) { std::copy_n(from, size, to); }
void CopyElements(const BFloat16* from, int64_t size, float* to) { WidenFloats(from, size, to); }
void CopyElements(const float* from, int64_t size, BFloat16* to) { NarrowFloats(from, size, to); }

template <typename From, typename To>
void CopyRowOfPixels(const Pixels& from, const Pixels& to, int64_t width, int64_t channels) {
  constexpr int64_t kRun = 4;
  const From* source = from.data.As<From>();
  To* target = to.data.As<To>();
  const bool channels_adjoin =
      channels == 1 || (from.channel_stride == 1 && to.channel_stride == 1);
  if (channels_adjoin && from.column_stride == channels && to.column_stride == channels) {
    return CopyElements(source, width * channels, target);
  }
  if (channels_adjoin && channels % kRun == 0) {  // Copies of a fixed size are inlined.
    for (int64_t column = 0; column < width; ++column) {
      for (int64_t channel = 0; channel < channels; channel += kRun) {
        std::array<From, kRun> run;
        std::memcpy(run.data(), source + column * from.column_stride + channel, sizeof(run));
        std::ranges::transform(run, target + column * to.column_stride + channel,
                               [](From value) { return static_cast<To>(value); });
      }
    }
    return;
  }
  for (int64_t channel = 0; channel < channels; ++channel) {
    const From* first = source + channel * from.channel_stride;
    if (from.column_stride == 1 && to.column_stride == 1) {
      CopyElements(first, width, target + channel * to.channel_stride);
      continue;
    }
    for (int64_t column = 0; column < width; ++column) {
      target[column * to.column_stride + channel * to.channel_stride] =
          static_cast<To>(first[column * from.column_stride]);
    }
  }
}

}  // namespace

Bands::Bands(const Convolution& conv, int64_t least) : groups_(conv.groups) {
  const bool of_x = conv.pass == Convolution::Pass::kInputGradient;
  height_ = of_x ? conv.rows.input : conv.rows.output;
  width_ = of_x ? conv.columns.input : conv.columns.output;
  const int64_t pixels =
      std::max(kBandFloats / (conv.group_inputs() + conv.group_outputs()), kLeastBandPixels);
  // Where a row of x is cut decides the order of its sums, so a part is cut as the whole call is.
  const Convolution whole = conv.Whole();
  const int64_t for_threads = of_x ? DivideUp(WorthwhileSlices(whole), whole.batch() * groups_)
                                   : DivideUp(least, conv.batch() * groups_);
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

  scratch_ = rows_ * columns_ * conv.group_outputs() +
             std::min(conv.rows.Reach(rows_), conv.rows.input) *
                 std::min(conv.columns.Reach(columns_), conv.columns.input) * conv.group_inputs();
  slices_ = std::min(count_, conv.pass == Convolution::Pass::kWeightGradient
                                 ? std::min(MostSlices(conv, scratch_ + conv.weight.size()),
                                            MostWeightSlices(conv))
                                 : MostSlices(conv, scratch_));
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

Pixels Pixels::Of(const TensorView& images, const Band& band, int64_t channels) {
  const Strides& strides = images.strides;
  return {ElementsOf(images) + (band.image * strides[0] + band.group * channels * strides[1] +
                                band.first_row * strides[2] + band.first_column * strides[3]),
          strides[2], strides[3], strides[1]};
}

void CopyPixels(const Pixels& from, const Pixels& to, int64_t rows, int64_t width,
                int64_t channels) {
  const auto copy_row = !from.data.is_float() ? CopyRowOfPixels<BFloat16, float>
                        : to.data.is_float()  ? CopyRowOfPixels<float, float>
                                              : CopyRowOfPixels<float, BFloat16>;
  for (int64_t row = 0; row < rows; ++row) {
    copy_row(from.From(row, 0), to.From(row, 0), width, channels);
  }
}

Patches::Strips::Strips(const ConvolutionAxis& axis, int64_t outputs)
    : length(axis.Reach(outputs)), tap_step(axis.dilation) {
  const int64_t under_a_tap = (outputs - 1) * axis.stride + 1;
  if (under_a_tap >= axis.dilation) return;
  count = axis.kernel;
  length = tap_step = under_a_tap;
}

Patches::Patches(const Convolution& conv, const Bands& bands, int64_t slots,
                 WorkspaceCutter& workspace)
    : conv_(conv),
      band_rows_(bands.rows()),
      band_columns_(bands.columns()),
      copies_(conv.rows.padding > 0 || conv.columns.padding > 0 || conv.x.dtype != DType::kFloat32),
      down_(conv.rows, band_rows_),
      across_(conv.columns, band_columns_),
      corners_(workspace.Take<int64_t>(bands.pixels())),
      taps_(workspace.Take<int64_t>(conv.patch_size())),
      padded_(workspace, slots, copies_ ? down_.size() * across_.size() * conv.group_inputs() : 0) {
}

// A few planes, such as those of a photograph, are quicker to copy than to interleave.
Pixels Patches::Padded(float* data) const {
  constexpr int64_t kMostPlanes = 4;
  if (conv_.x.strides[3] == 1 && conv_.group_inputs() <= kMostPlanes) {
    return {data, across_.size(), 1, down_.size() * across_.size()};
  }
  return Pixels::Dense(data, across_.size(), conv_.group_inputs());
}

void Patches::FillTables() const {
  const Pixels x = copies_ ? Padded(nullptr) : Pixels::Of(conv_.x, {}, 0);
  const int64_t row_step = (copies_ ? down_.tap_step : conv_.rows.dilation) * x.row_stride;
  const int64_t column_step =
      (copies_ ? across_.tap_step : conv_.columns.dilation) * x.column_stride;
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

const float* Patches::Loaded(int64_t slot, const Band& band) const {
  if (copies_) return padded_[slot];
  return Pixels::Of(conv_.x, {band.image, band.group}, conv_.group_inputs())
      .From(band.first_row * conv_.rows.stride, band.first_column * conv_.columns.stride)
      .floats();
}

const float* Patches::Load(int64_t slot, const Band& band) const {
  if (!copies_) return Loaded(slot, band);
  const int64_t channels = conv_.group_inputs();
  const Pixels x = Pixels::Of(conv_.x, {band.image, band.group}, channels);
  const Pixels padded = Padded(padded_[slot]);
  std::fill_n(padded_[slot], down_.size() * across_.size() * channels, 0.0F);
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
  return padded_[slot];
}

}  // namespace tally::internal
