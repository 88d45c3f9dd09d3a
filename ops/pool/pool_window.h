// Where the windows of a pooling lie. A window's elements are its taps, numbered row by row.
#pragma once

#include <cstdint>
#include <string>

#include "tally/base/tensor_spec.h"
#include "tally/imperative/operator.h"
#include "tally/ops/pool.h"

namespace tally::internal {

// What a window's sum is divided by.
enum class PoolDivisor { kOne, kInputTaps, kPaddedTaps };

struct PoolAxis {
  struct Range {
    constexpr int64_t size() const { return end - begin; }

    int64_t begin;
    int64_t end;
  };

  // In the input; outside it for a tap in the padding.
  constexpr int64_t Position(int64_t window, int64_t tap) const {
    return window * stride - padding + tap * dilation;
  }

  // Those of a window that lie in the input. There is at least one.
  constexpr Range Taps(int64_t window) const {
    const int64_t start = Position(window, 0);
    return {start >= 0 ? 0 : DivideUp(-start, dilation), TapsBefore(window, input)};
  }

  // Those that could hold `position`. With dilation, some of them step over it.
  constexpr Range WindowsOver(int64_t position) const {
    const int64_t beyond_first = position - Position(0, kernel - 1);
    const int64_t end = (position + padding) / stride + 1;
    return {beyond_first <= 0 ? 0 : DivideUp(beyond_first, stride), end < output ? end : output};
  }

  // The tap that one of those windows has at `position`, or -1.
  constexpr int64_t TapAt(int64_t window, int64_t position) const {
    const int64_t distance = position - Position(window, 0);
    if (dilation == 1) return distance;
    return distance % dilation == 0 ? distance / dilation : -1;
  }

  constexpr int64_t TapsBefore(int64_t window, int64_t limit) const {
    if (Position(window, kernel - 1) < limit) return kernel;
    return DivideUp(limit - Position(window, 0), dilation);
  }

  constexpr int64_t Count(int64_t window, PoolDivisor divisor) const {
    if (divisor == PoolDivisor::kOne) return 1;
    if (divisor == PoolDivisor::kInputTaps) return Taps(window).size();
    return TapsBefore(window, input + padding);
  }

  // Whether the windows lie edge to edge, from the first element on.
  constexpr bool IsTiled() const { return stride == kernel && padding == 0 && dilation == 1; }

  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
};

// Over arrays with channels last. A sequence is an image of one row.
struct Pooling {
  constexpr int64_t input_size() const { return batch * rows.input * columns.input * channels; }
  constexpr int64_t output_size() const { return batch * rows.output * columns.output * channels; }

  // The offsets of a pixel's first channel.
  constexpr int64_t InputAt(int64_t image, int64_t y, int64_t x) const {
    return ((image * rows.input + y) * columns.input + x) * channels;
  }
  constexpr int64_t OutputAt(int64_t image, int64_t y, int64_t x) const {
    return ((image * rows.output + y) * columns.output + x) * channels;
  }

  constexpr bool IsTiled() const { return rows.IsTiled() && columns.IsTiled(); }

  constexpr int64_t Tap(int64_t row, int64_t column) const { return row * columns.kernel + column; }
  constexpr int64_t Divisor(int64_t y, int64_t x) const {
    return rows.Count(y, divisor) * columns.Count(x, divisor);
  }

  int64_t batch;
  int64_t channels;
  PoolAxis rows;
  PoolAxis columns;
  PoolDivisor divisor;
};

struct PoolWindow {
  // Throws InvalidArgument for sizes that no input could make right.
  void Check() const;

  // These throw it for whatever is wrong.
  Pooling Over(const Shape& input) const;
  Shape ResultShape(const Shape& input) const;

  std::string Text() const;
  Attributes attributes() const;

  Size2d kernel;
  PoolOptions options;
  PoolDivisor divisor = PoolDivisor::kOne;
};

// Throws unless `input` is a batch of sequences or images, none of them empty.
void RequirePoolable(const Shape& input);

void CheckUpsampleFactor(Size2d factor);

}  // namespace tally::internal
