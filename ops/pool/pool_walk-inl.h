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
#include <cstdint>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/simd/simd-inl.h"
#include "tally/ops/pool/pool_window.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

// Calls body(channel, count) for each vector of a pixel. `room` is how many elements may be touched
// from its first channel on: at least its own.
template <typename T, typename Body>
HWY_INLINE void ForEachVectorOfPixel(int64_t channels, int64_t room, const Body& body) {
  int64_t channel = 0;
  do {
    if (HWY_UNLIKELY(channel + kLanesOf<T> > room)) {
      if constexpr (kLanesOf<T> > 1) body(channel, channels - channel);
      return;
    }
    body(channel, kLanesOf<T>);
  } while ((channel += kLanesOf<T>) < channels);
}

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

// Calls body(offset in the input, offset of the result, room) for each window of `run`. The first
// is at `input`, and each uses pixels up to `reach` elements further on. The arrays may be touched
// up to their two ends.
template <typename Body>
HWY_INLINE void ForEachWindow(const Pooling& pooling, const WindowRun& run, int64_t input,
                              int64_t reach, int64_t input_end, int64_t output_end,
                              const Body& body) {
  const int64_t step = pooling.InputAt(0, 0, pooling.columns.stride);
  const int64_t last = run.output + (run.length - 1) * pooling.channels;
  const int64_t limit =
      std::min(output_end, last + input_end - (input + (run.length - 1) * step + reach));
  for (int64_t output = run.output; output <= last; output += pooling.channels, input += step) {
    body(input, output, limit - output);
  }
}

// The part of a window that lies in the input.
struct ClippedWindow {
  // Calls body(distance in the input from this part's corner, tap).
  template <typename Body>
  HWY_INLINE void ForEachTap(const Body& body) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        body(row * row_step + column * column_step, first_tap + row * kernel_width + column);
      }
    }
  }

  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;
  int64_t first_tap;
  int64_t kernel_width;
  int64_t divisor;
};

// Rows are counted through all images. Arguments are copies, so that no store can seem to change
// them.
template <typename T, typename Reduce>
HWY_FLATTEN void ReduceWindowsInRows(Pooling pooling, int64_t begin, int64_t end, Reduce reduce) {
  const PoolAxis& rows = pooling.rows;
  const int64_t row_step = pooling.InputAt(0, rows.dilation, 0);
  const int64_t column_step = pooling.InputAt(0, 0, pooling.columns.dilation);
  for (int64_t row = begin; row < end; ++row) {
    const int64_t image = row / rows.output;
    const int64_t y = row % rows.output;
    const PoolAxis::Range down = rows.Taps(y);
    ForEachRun(pooling, image, y, [&](const WindowRun& run) HWY_ATTR {
      const auto reduce_run = [&](int64_t height, int64_t width) HWY_ATTR {
        const ClippedWindow window{height,
                                   width,
                                   row_step,
                                   column_step,
                                   pooling.Tap(down.begin, run.across.begin),
                                   pooling.columns.kernel,
                                   run.divisor};
        const auto reduce_window = [&](int64_t input, int64_t output, int64_t room) HWY_ATTR {
          ForEachVectorOfPixel<T>(pooling.channels, room, [&](int64_t c, int64_t count) HWY_ATTR {
            reduce(window, input + c, output + c, count);
          });
        };
        ForEachWindow(pooling, run,
                      pooling.InputAt(image, rows.Position(y, down.begin), run.column),
                      (height - 1) * row_step + (width - 1) * column_step, pooling.input_size(),
                      pooling.OutputAt(0, end, 0), reduce_window);
      };
      // The commonest window is so small that loops over it would double its time.
      if (kLanesOf<T> > 1 && down.size() == 2 && run.across.size() == 2) return reduce_run(2, 2);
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
template <typename T, typename Share>
HWY_FLATTEN void SpreadOverTiles(Pooling pooling, int64_t begin, int64_t end, T* result,
                                 Share share) {
  const int64_t channels = pooling.channels;
  const int64_t last_vector = (channels - 1) / kLanesOf<T> * kLanesOf<T>;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t position = row % pooling.rows.input;
    const int64_t y = position / pooling.rows.kernel;
    const int64_t first_tap = pooling.Tap(position % pooling.rows.kernel, 0);
    int64_t covered = 0;
    const auto spread_run = [&](const WindowRun& run, int64_t width) HWY_ATTR {
      const auto spread_window = [&](int64_t input, int64_t output, int64_t room) HWY_ATTR {
        const auto spread_vector = [&](int64_t c, int64_t count) HWY_ATTR {
          const auto share_of = share(run.divisor, output + c, count);
          for (int64_t i = 0; i < width; ++i) {
            Store(share_of(first_tap + i), result + input + i * channels + c, count);
          }
        };
        // The last vector goes first, as it runs on into the other pixels of the window.
        if (HWY_LIKELY(last_vector + kLanesOf<T> <= room)) {
          spread_vector(last_vector, kLanesOf<T>);
        } else if constexpr (kLanesOf<T> > 1) {
          spread_vector(last_vector, channels - last_vector);
        }
        for (int64_t c = 0; c < last_vector; c += kLanesOf<T>) spread_vector(c, kLanesOf<T>);
      };
      ForEachWindow(pooling, run, pooling.InputAt(0, row, run.column), (width - 1) * channels,
                    pooling.InputAt(0, end, 0), pooling.output_size(), spread_window);
      covered += run.length * width;
    };
    if (y < pooling.rows.output) {
      ForEachRun(pooling, row / pooling.rows.input, y, [&](const WindowRun& run) HWY_ATTR {
        if (kLanesOf<T> > 1 && run.across.size() == 2) return spread_run(run, 2);
        spread_run(run, run.across.size());
      });
    }
    std::fill(result + pooling.InputAt(0, row, covered), result + pooling.InputAt(0, row + 1, 0),
              0);
  }
}

inline double FirstLanes(double x, int64_t /*count*/) { return x; }
inline FloatVec FirstLanes(FloatVec x, int64_t count) {
  return hn::IfThenElseZero(hn::FirstN(FloatTag(), count), x.raw);
}

// Adds to each row what the windows over it give, a tap at a time.
template <typename T, typename Share>
HWY_FLATTEN void SpreadOverRows(Pooling pooling, int64_t begin, int64_t end, T* result,
                                Share share) {
  const int64_t tail = pooling.channels % kLanesOf<T>;
  const int64_t input_end = pooling.InputAt(0, end, 0);
  const auto add_tap = [&](const WindowRun& run, int64_t first, int64_t tap) HWY_ATTR {
    const auto add_window = [&](int64_t input, int64_t output, int64_t room) HWY_ATTR {
      ForEachVectorOfPixel<T>(pooling.channels, room, [&](int64_t c, int64_t count) HWY_ATTR {
        LanesOf<T> terms = share(run.divisor, output + c, count)(tap);
        if (c + tail == pooling.channels) terms = FirstLanes(terms, tail);
        Store(Load(result + input + c, count) + terms, result + input + c, count);
      });
    };
    ForEachWindow(pooling, run, first, 0, input_end, pooling.output_size(), add_window);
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

// Sets each element of `result`, which has the input's shape, to the sum over the taps on it of
// share(its window's divisor, the offset of that window's result, count)(tap).
template <typename T, typename Share>
void SpreadWindows(const Parallel& parallel, const Pooling& pooling, T* result,
                   const Share& share) {
  ForInputRows(parallel, pooling, [&](int64_t begin, int64_t end) {
    if (pooling.rows.IsTiled() && pooling.columns.IsTiled()) {
      SpreadOverTiles(pooling, begin, end, result, share);
    } else {
      SpreadOverRows(pooling, begin, end, result, share);
    }
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
