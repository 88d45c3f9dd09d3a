// The two walks of pooling on the CPU: from windows to their results, and back. Each takes a vector
// of one pixel's channels at a time.
//
// If the channels do not fill the vector, a store spills into the next pixels, which are
// overwritten later. Only at the end of a task's memory is a store masked, which is slow.

// Highway includes this once for each target.
#if defined(TALLY_POOL_WALK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_POOL_WALK_INL_H_
#undef TALLY_POOL_WALK_INL_H_
#else
#define TALLY_POOL_WALK_INL_H_
#endif

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <type_traits>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/prefetch.h"
#include "tally/backend/cpu/simd/simd-inl.h"
#include "tally/ops/common/storage.h"
#include "tally/ops/pool/pool_window.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

inline constexpr uintptr_t kPoolPrefetchBytes = 2048;

// Neighbouring windows of one row, which the input's edges clip alike.
struct WindowRun {
  int64_t length;
  int64_t output;  // The offset of the first one's result.
  int64_t column;  // In the input, of its first tap there.
  PoolAxis::Range across;
  int64_t divisor;
};

template <typename Body>
HWY_INLINE void ForEachRun(const Pooling& pooling, int64_t image, int64_t y, const Body& body) {
  const PoolAxis& columns = pooling.columns;
  for (int64_t x = 0; x < columns.output;) {
    const PoolAxis::Range across = columns.Taps(x);
    const int64_t slack = columns.input - 1 - columns.Position(x, columns.kernel - 1);
    const int64_t length = across.size() < columns.kernel ? 1 : slack / columns.stride + 1;
    body(WindowRun{length, pooling.OutputAt(image, y, x), columns.Position(x, across.begin), across,
                   pooling.Divisor(y, x)});
    x += length;
  }
}

// Calls body(offset in the input, offset of the result, channel, count) for each vector of each
// window of `run`. The first is at `input`, and each uses pixels up to `reach` elements further on.
// The arrays may be touched up to their two ends.
//
// This stands alone, with a copy of `body`, so that all its loop needs stays in registers. A
// pixel's last vector goes first, as it runs on into the next pixel.
template <typename T, typename Body>
HWY_NOINLINE HWY_FLATTEN void ForEachWindowVector(const Pooling& pooling, const WindowRun& run,
                                                  int64_t input, int64_t reach, int64_t input_end,
                                                  int64_t output_end, const Body& shared_body) {
  const Body body = shared_body;
  const int64_t channels = pooling.channels;
  const int64_t step = pooling.InputAt(0, 0, pooling.columns.stride);
  const int64_t last_vector = (channels - 1) / kLanesOf<T> * kLanesOf<T>;
  const int64_t last = run.output + (run.length - 1) * channels;
  const int64_t limit =
      std::min(output_end, last + input_end - (input + (run.length - 1) * step + reach));
  const int64_t last_whole = std::min(last, limit - last_vector - kLanesOf<T>);
  int64_t output = run.output;
  for (; output <= last_whole; output += channels, input += step) {
    body(input + last_vector, output + last_vector, last_vector, kLanesOf<T>);
    for (int64_t c = 0; c < last_vector; c += kLanesOf<T>)
      body(input + c, output + c, c, kLanesOf<T>);
  }
  for (; kLanesOf<T> > 1 && output <= last; output += channels, input += step) {
    for (int64_t c = last_vector; c >= 0; c -= kLanesOf<T>) {
      body(input + c, output + c, c, std::min(kLanesOf<T>, channels - c));
    }
  }
}

// The commonest window is so small that loops over it would double its time.
inline constexpr std::integral_constant<int64_t, 2> kTwoTaps;

// The part of a window that lies in the input.
template <typename Size>
struct ClippedWindow {
  // Calls body(distance in the input from this part's corner, tap) for each tap but the first.
  template <typename Body>
  HWY_INLINE void ForEachLaterTap(const Body& body) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = row == 0 ? 1 : 0; column < columns; ++column) {
        body(row * row_step + column * column_step, first_tap + row * kernel_width + column);
      }
    }
  }

  Size rows;
  Size columns;
  int64_t row_step;
  int64_t column_step;
  int64_t first_tap;
  int64_t kernel_width;
  int64_t divisor;
};

// Rows are counted through all images.
template <typename T, typename Reduce>
void ReduceWindowsInRows(const Pooling& pooling, int64_t begin, int64_t end, const Reduce& reduce) {
  const PoolAxis& rows = pooling.rows;
  const int64_t row_step = pooling.InputAt(0, rows.dilation, 0);
  const int64_t column_step = pooling.InputAt(0, 0, pooling.columns.dilation);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t image = row / rows.output;
    const int64_t y = row % rows.output;
    const PoolAxis::Range down = rows.Taps(y);
    ForEachRun(pooling, image, y, [&](const WindowRun& run) HWY_ATTR {
      const auto reduce_run = [&]<typename Size>(Size height, Size width) HWY_ATTR {
        const ClippedWindow<Size> window{height,
                                         width,
                                         row_step,
                                         column_step,
                                         pooling.Tap(down.begin, run.across.begin),
                                         pooling.columns.kernel,
                                         run.divisor};
        ForEachWindowVector<T>(
            pooling, run, pooling.InputAt(image, rows.Position(y, down.begin), run.column),
            (height - 1) * row_step + (width - 1) * column_step, pooling.input_size(),
            pooling.OutputAt(0, end, 0),
            [=](int64_t input, int64_t output, int64_t /*channel*/, int64_t count)
                HWY_ATTR { reduce(window, input, output, count); });
      };
      if constexpr (kLanesOf<T> > 1) {
        if (down.size() == 2 && run.across.size() == 2) return reduce_run(kTwoTaps, kTwoTaps);
      }
      reduce_run(down.size(), run.across.size());
    });
  }
}

// Calls reduce(window, its offset, its result's offset, count), which loads and stores `count`
// lanes.
template <typename T, typename Reduce>
void ReduceWindows(const Parallel& parallel, const Pooling& pooling, const Reduce& reduce) {
  if (pooling.output_size() == 0) return;
  const int64_t grain =
      kTaskElements / pooling.OutputAt(0, 1, 0) / pooling.Tap(pooling.rows.kernel, 0);
  parallel.ForRanges(
      pooling.batch * pooling.rows.output, std::max<int64_t>(grain, 1),
      [&](int64_t begin, int64_t end) { ReduceWindowsInRows<T>(pooling, begin, end, reduce); });
}

// Each element is in one window at most, so it is written once and never read.
template <typename S, typename Share>
void SpreadOverTiles(const Pooling& pooling, int64_t begin, int64_t end, S* result,
                     const Share& share) {
  using T = Computed<S>;
  const PoolAxis& rows = pooling.rows;
  const PoolAxis& columns = pooling.columns;
  const int64_t channels = pooling.channels;
  const int64_t whole = columns.input / columns.kernel;
  const int64_t covered = std::min(columns.output * columns.kernel, columns.input);
  int64_t image = begin / rows.input;
  int64_t y = begin % rows.input / rows.kernel;
  int64_t down = begin % rows.input % rows.kernel;
  for (int64_t row = begin; row < end; ++row) {
    const auto spread_run = [&](int64_t x, int64_t length, auto width) HWY_ATTR {
      const int64_t first_tap = pooling.Tap(down, 0);
      const int64_t divisor = pooling.Divisor(y, x);
      const auto spread = [=](int64_t input, int64_t output, int64_t /*channel*/,
                              int64_t count) HWY_ATTR {
        PrefetchForWriting(result + input, kPoolPrefetchBytes);
        share(divisor, output, count, [&](const auto& share_of) HWY_ATTR {
          for (int64_t i = 0; i < width; ++i) {
            Store(share_of(first_tap + i), result + input + i * channels, count);
          }
        });
      };
      ForEachWindowVector<T>(pooling, {length, pooling.OutputAt(image, y, x)},
                             pooling.InputAt(0, row, x * columns.kernel), (width - 1) * channels,
                             pooling.InputAt(0, end, 0), pooling.output_size(), spread);
    };
    if (y < rows.output) {
      if (kLanesOf<T> > 1 && columns.kernel == 2) {
        spread_run(0, whole, kTwoTaps);
      } else {
        spread_run(0, whole, columns.kernel);
      }
      if (whole < columns.output) spread_run(whole, 1, covered - whole * columns.kernel);
    }
    std::fill(result + pooling.InputAt(0, row, y < rows.output ? covered : 0),
              result + pooling.InputAt(0, row + 1, 0), S());
    if (y * rows.kernel + ++down == rows.input) {
      ++image;
      y = down = 0;
    } else if (down == rows.kernel) {
      ++y;
      down = 0;
    }
  }
}

inline double FirstLanes(double x, int64_t /*count*/) { return x; }
inline FloatVec FirstLanes(FloatVec x, int64_t count) {
  return hn::IfThenElseZero(hn::FirstN(FloatTag(), count), x.raw);
}

// Adds to each row what the windows over it give, a tap at a time.
template <typename T, typename Share>
void SpreadOverRows(const Pooling& pooling, int64_t begin, int64_t end, T* result,
                    const Share& share) {
  const int64_t tail = pooling.channels % kLanesOf<T>;
  const int64_t input_end = pooling.InputAt(0, end, 0);
  const auto add_tap = [&](const WindowRun& run, int64_t first, int64_t tap) HWY_ATTR {
    const auto add = [=, channels = pooling.channels, divisor = run.divisor](
                         int64_t input, int64_t output, int64_t channel, int64_t count) HWY_ATTR {
      share(divisor, output, count, [&](const auto& share_of) HWY_ATTR {
        LanesOf<T> terms = share_of(tap);
        if (channel + tail == channels) terms = FirstLanes(terms, tail);
        Store(Load(result + input, count) + terms, result + input, count);
      });
    };
    ForEachWindowVector<T>(pooling, run, first, 0, input_end, pooling.output_size(), add);
  };
  std::fill(result + pooling.InputAt(0, begin, 0), result + input_end, 0);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t position = row % pooling.rows.input;
    const PoolAxis::Range over = pooling.rows.WindowsOver(position);
    for (int64_t y = over.begin; y < over.end; ++y) {
      const int64_t down = pooling.rows.TapAt(y, position);
      if (down < 0) continue;
      ForEachRun(pooling, row / pooling.rows.input, y, [&](const WindowRun& run) HWY_ATTR {
        for (int64_t i = 0; i < run.across.size(); ++i) {
          add_tap(run, pooling.InputAt(0, row, run.column + i * pooling.columns.dilation),
                  pooling.Tap(down, run.across.begin + i));
        }
      });
    }
  }
}

// Calls body(begin, end) for ranges of the input's rows, in parallel.
template <typename Body>
void ForInputRows(const Parallel& parallel, const Pooling& pooling, const Body& body) {
  if (pooling.input_size() == 0) return;
  const int64_t grain = std::max<int64_t>(kTaskElements / pooling.InputAt(0, 1, 0), 1);
  parallel.ForRanges(pooling.batch * pooling.rows.input, grain, body);
}

// Sets each element of `result`, which has the input's shape, to the sum of the shares of the taps
// on it. share(a window's divisor, the offset of its result, count, use) calls `use` with a
// function from a tap to its share. With bfloat16, the windows must be tiled.
template <typename S, typename Share>
void SpreadWindows(const Parallel& parallel, const Pooling& pooling, S* result,
                   const Share& share) {
  ForInputRows(parallel, pooling, [&](int64_t begin, int64_t end) {
    if (pooling.IsTiled()) {
      SpreadOverTiles(pooling, begin, end, result, share);
    } else if constexpr (std::floating_point<S>) {
      SpreadOverRows(pooling, begin, end, result, share);
    }
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
