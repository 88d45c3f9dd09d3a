// Passes over a ChannelTile. Their formulas load their own operands, which lie alike.

// Highway includes this once for each target.
#if defined(TALLY_CHANNEL_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TALLY_CHANNEL_TILE_INL_H_
#undef TALLY_CHANNEL_TILE_INL_H_
#else
#define TALLY_CHANNEL_TILE_INL_H_
#endif

#include <algorithm>
#include <cstdint>
#include <span>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/simd/simd-inl.h"
#include "tally/base/tensor_spec.h"
#include "tally/ops/common/storage.h"
#include "tally/ops/norm/plans.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

// Calls body(channel, begin, end) for each run of columns in one channel, up to column `width`.
template <typename Body>
HWY_INLINE void ForEachChannelRun(const ChannelPlan& plan, const ChannelTile& tile, int64_t width,
                                  const Body& body) {
  int64_t channel = plan.FirstChannel(tile);
  for (int64_t begin = -(tile.column % plan.inner); begin < width; begin += plan.inner) {
    body(channel, std::max<int64_t>(begin, 0), std::min(begin + plan.inner, width));
    if (++channel == plan.channels) channel = 0;
  }
}

// A value for each column of a tile. There are always whole vectors to read and write.
template <typename T>
class Columns {
 public:
  // Zeros.
  explicit Columns(const ChannelTile& tile) {
    std::fill_n(values_, DivideUp(tile.width, kLanesOf<T>) * kLanesOf<T>, 0);
  }

  // value_of(channel).
  template <typename ValueOf>
  Columns(const ChannelPlan& plan, const ChannelTile& tile, const ValueOf& value_of)
      : Columns(tile) {
    const int64_t period = std::min(plan.channels * plan.inner, tile.width);
    if (plan.inner == 1) {
      for (int64_t i = 0; i < period; ++i) values_[i] = value_of(tile.column + i);
    } else {
      ForEachChannelRun(plan, tile, period, [&](int64_t channel, int64_t begin, int64_t end) {
        std::fill(values_ + begin, values_ + end, value_of(channel));
      });
    }
    for (int64_t done = period; done < tile.width; done *= 2) {
      std::copy_n(values_, std::min(done, tile.width - done), values_ + done);
    }
  }

  T operator[](int64_t column) const { return values_[column]; }
  LanesOf<T> From(int64_t column) const { return Load(values_ + column); }
  void Add(int64_t column, const LanesOf<T>& terms) {
    Store(From(column) + terms, values_ + column);
  }

 private:
  HWY_ALIGN T values_[ChannelPlan::kMaxTileWidth];
};

// Sets each vector of the tile in `result` to formula(offset, count, column).
template <typename S, typename Formula>
HWY_INLINE void MapTile(ChannelTile tile, S* result, const Formula& formula) {
  for (int64_t row = 0; row < tile.rows; ++row) {
    const int64_t first = tile.offset + row * tile.row_stride;
    ForEachLanes<Computed<S>>(tile.width, [&](int64_t column, int64_t count) HWY_ATTR {
      Store(formula(first + column, count, column), result + first + column, count);
    });
  }
}

// Down each column, the sums of a and of a * b, for the pairs that factors(offset, count, column)
// gives.
template <typename T>
struct ColumnSums {
  template <typename Factors>
  ColumnSums(ChannelTile tile, const Factors& factors) : plain(tile), products(tile) {
    constexpr int64_t kRowsInRegisters = 4;
    int64_t row = 0;
    for (; row + kRowsInRegisters <= tile.rows; row += kRowsInRegisters) {
      AddRows<kRowsInRegisters>(tile, row, factors);
    }
    for (; row < tile.rows; ++row) AddRows<1>(tile, row, factors);
  }

  template <int64_t kRows, typename Factors>
  void AddRows(const ChannelTile& tile, int64_t row, const Factors& factors) {
    const int64_t first = tile.offset + row * tile.row_stride;
    ForEachLanes<T>(tile.width, [&](int64_t column, int64_t count) HWY_ATTR {
      auto [sum, product] = factors(first + column, count, column);
      product = sum * product;
      for (int64_t i = 1; i < kRows; ++i) {
        const auto [a, b] = factors(first + i * tile.row_stride + column, count, column);
        sum = sum + a;
        product = MultiplyAdd(a, b, product);
      }
      plain.Add(column, sum);
      products.Add(column, product);
    });
  }

  Columns<T> plain;
  Columns<T> products;
};

// Adds sums_of(column, channel) to `sums`, which start at the tile's first channel.
template <typename SumsOf>
HWY_INLINE void AddToChannels(const ChannelPlan& plan, const ChannelTile& tile,
                              TwoSums<double>* sums, const SumsOf& sums_of) {
  const int64_t first = plan.FirstChannel(tile);
  ForEachChannelRun(plan, tile, tile.width, [&](int64_t channel, int64_t begin, int64_t end) {
    TwoSums<double> run = sums[channel - first];
    for (int64_t column = begin; column < end; ++column) run = run + sums_of(column, channel);
    sums[channel - first] = run;
  });
}

// Calls sum_tile(tile, sums) for each tile, which uses AddToChannels, and returns each channel's
// totals. The call has the plan's workspace.
inline std::span<const TwoSums<double>> SumTiles(
    const CpuCall& call, const ChannelPlan& plan,
    absl::FunctionRef<void(const ChannelTile&, TwoSums<double>*)> sum_tile) {
  auto* totals = reinterpret_cast<TwoSums<double>*>(call.workspace.data());
  const auto sums_of = [&](int64_t tile) {
    return totals + plan.channels + tile * plan.tile_channels;
  };
  call.parallel.For(plan.tiles, [&](int64_t index) {
    std::fill_n(sums_of(index), plan.tile_channels, TwoSums<double>{});
    sum_tile(plan.Tile(index), sums_of(index));
  });
  std::fill_n(totals, plan.channels, TwoSums<double>{});
  for (int64_t index = 0; index < plan.tiles; ++index) {
    const int64_t first = plan.FirstChannel(plan.Tile(index));
    for (int64_t i = 0; i < std::min(plan.tile_channels, plan.channels - first); ++i) {
      totals[first + i] = totals[first + i] + sums_of(index)[i];
    }
  }
  return {totals, static_cast<size_t>(plan.channels)};
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
