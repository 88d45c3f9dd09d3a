#include <algorithm>
#include <array>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/norm/batch_norm_op.h"
#include "tally/ops/norm/plans.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/norm/batch_norm_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/norm/channel_tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

template <typename T>
auto ValuesOf(const TensorView& array) {
  return [values = array.As<const T>()](int64_t channel) { return values[channel]; };
}

template <typename T>
auto ScalesOf(const TensorView& weight, const TensorView& variance, double epsilon) {
  return [weights = weight.As<const T>(), variances = variance.As<const T>(),
          epsilon](int64_t channel) {
    return weights[channel] * InverseDeviation(variances[channel], epsilon);
  };
}

// Each column is shifted by its own first value, so that an outlier costs little precision. Its
// sums are then shifted, in float64, to the origin of its channel.
template <typename S, typename T = Computed<S>>
HWY_FLATTEN void SumMomentsOfTile(const S* x, const ChannelPlan& plan, const ChannelTile& tile,
                                  TwoSums<double>* sums) {
  const S* origins = x + tile.offset;
  const ColumnSums<T> columns(tile, [=](int64_t offset, int64_t count, int64_t column) HWY_ATTR {
    const LanesOf<T> distance = Load(x + offset, count) - Load(origins + column, count);
    return std::array{distance, distance};
  });
  AddToChannels(plan, tile, sums, [&](int64_t column, int64_t channel) {
    const double shift =
        Convert<double>(origins[column]) - Convert<double>(x[channel * plan.inner]);
    const double moved = columns.plain[column] + static_cast<double>(tile.rows) * shift;
    return TwoSums<double>{moved,
                           columns.products[column] + shift * (columns.plain[column] + moved)};
  });
}

template <typename S, typename T = Computed<S>>
HWY_FLATTEN void NormalizeTile(const CpuCall& call, const ChannelPlan& plan,
                               const ChannelTile& tile, double epsilon, const Epilogue& epilogue) {
  using enum BatchNormOp::Input;
  const S* x = call.inputs[kX].As<S>();
  const Columns<T> mean(plan, tile, ValuesOf<T>(call.inputs[kMean]));
  const Columns<T> bias(plan, tile, ValuesOf<T>(call.inputs[kBias]));
  const Columns<T> scale(plan, tile,
                         ScalesOf<T>(call.inputs[kWeight], call.inputs[kVariance], epsilon));
  const auto normalized = [&](int64_t offset, int64_t count, int64_t column) HWY_ATTR {
    return MultiplyAdd(Load(x + offset, count) - mean.From(column), scale.From(column),
                       bias.From(column));
  };
  // In bands that the epilogue finds in the first cache.
  const int64_t band_rows = 2 * ChannelPlan::kMaxTileWidth / tile.width;
  for (int64_t row = 0; row < tile.rows; row += band_rows) {
    ChannelTile band = tile;
    band.offset += row * tile.row_stride;
    band.rows = std::min(band_rows, tile.rows - row);
    MapTile(band, call.outputs[0].As<S>(), normalized);
    epilogue.Apply({band.offset, band.width, band.rows, band.row_stride});
  }
}

template <typename S, typename T = Computed<S>>
HWY_FLATTEN void SumGradientOfTile(const CpuCall& call, const ChannelPlan& plan,
                                   const ChannelTile& tile, TwoSums<double>* sums) {
  using enum BatchNormSumsOp::Input;
  const S* gradient = call.inputs[kGradient].As<S>();
  const S* x = call.inputs[kX].As<S>();
  const Columns<T> mean(plan, tile, ValuesOf<T>(call.inputs[kMean]));
  const ColumnSums<T> columns(tile, [&](int64_t offset, int64_t count, int64_t column) HWY_ATTR {
    return std::array{Load(gradient + offset, count), Load(x + offset, count) - mean.From(column)};
  });
  AddToChannels(plan, tile, sums, [&](int64_t column, int64_t /*channel*/) {
    return TwoSums<double>{columns.plain[column], columns.products[column]};
  });
}

template <typename S, typename T = Computed<S>>
HWY_FLATTEN void DifferentiateTile(const CpuCall& call, const ChannelPlan& plan,
                                   const ChannelTile& tile, double epsilon) {
  using enum BatchNormGradientOp::Input;
  const S* gradient = call.inputs[kGradient].As<S>();
  S* result = call.outputs[0].As<S>();
  const Columns<T> scale(plan, tile,
                         ScalesOf<T>(call.inputs[kWeight], call.inputs[kVariance], epsilon));
  if (call.inputs.size() == kX) {
    return MapTile(tile, result, [&](int64_t offset, int64_t count, int64_t column) HWY_ATTR {
      return Load(gradient + offset, count) * scale.From(column);
    });
  }
  // Batch statistics subtract from the gradient its least-squares line in x.
  const S* x = call.inputs[kX].As<S>();
  const T share = T(1) / static_cast<T>(plan.per_channel());
  const auto level_sum = ValuesOf<T>(call.inputs[kBiasGradient]);
  const auto slope_sum = ScalesOf<T>(call.inputs[kWeightGradient], call.inputs[kVariance], epsilon);
  const Columns<T> mean(plan, tile, ValuesOf<T>(call.inputs[kMean]));
  const Columns<T> level(plan, tile, [&](int64_t channel) { return share * level_sum(channel); });
  const Columns<T> slope(plan, tile, [&](int64_t channel) { return share * slope_sum(channel); });
  MapTile(tile, result, [&](int64_t offset, int64_t count, int64_t column) HWY_ATTR {
    const LanesOf<T> fit = MultiplyAdd(Load(x + offset, count) - mean.From(column),
                                       slope.From(column), level.From(column));
    return (Load(gradient + offset, count) - fit) * scale.From(column);
  });
}

}  // namespace

void RunBatchStatistics(const CpuCall& call) {
  const ChannelPlan plan(ChannelSplit::Of(call.inputs[0]));
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    using T = Computed<S>;
    const S* x = call.inputs[0].As<S>();
    const auto totals = SumTiles(call, plan, [&](const ChannelTile& tile, TwoSums<double>* sums) {
      SumMomentsOfTile(x, plan, tile, sums);
    });
    for (int64_t channel = 0; channel < plan.channels; ++channel) {
      WriteMoments(totals[channel], Convert<double>(x[channel * plan.inner]), plan.per_channel(),
                   call.outputs[0].As<T>()[channel], call.outputs[1].As<T>()[channel]);
    }
  });
}

void RunBatchNorm(const CpuCall& call, double epsilon, const Epilogue& epilogue) {
  const ChannelPlan plan(ChannelSplit::Of(call.inputs[0]));
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    call.parallel.For(plan.tiles, [&](int64_t i) {
      NormalizeTile<S>(call, plan, plan.Tile(i), epsilon, epilogue);
    });
  });
}

void RunBatchNormSums(const CpuCall& call, double epsilon) {
  const ChannelPlan plan(ChannelSplit::Of(call.inputs[0]));
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    const auto totals = SumTiles(call, plan, [&](const ChannelTile& tile, TwoSums<double>* sums) {
      SumGradientOfTile<S>(call, plan, tile, sums);
    });
    using T = Computed<S>;
    const T* variance = call.inputs[BatchNormSumsOp::kVariance].As<T>();
    for (int64_t channel = 0; channel < plan.channels; ++channel) {
      call.outputs[0].As<T>()[channel] =
          totals[channel].second * InverseDeviation(variance[channel], epsilon);
      call.outputs[1].As<T>()[channel] = totals[channel].first;
    }
  });
}

void RunBatchNormGradient(const CpuCall& call, double epsilon) {
  const ChannelPlan plan(ChannelSplit::Of(call.inputs[0]));
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    call.parallel.For(plan.tiles,
                      [&](int64_t i) { DifferentiateTile<S>(call, plan, plan.Tile(i), epsilon); });
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunBatchStatistics);
HWY_EXPORT(RunBatchNorm);
HWY_EXPORT(RunBatchNormSums);
HWY_EXPORT(RunBatchNormGradient);

void BatchStatisticsOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunBatchStatistics)(call);
}

void RunningStatisticsOp::Run(const CpuCall& call) const {
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    for (int64_t i = 0; i < call.inputs[0].size(); ++i) {
      rule.Update(call.inputs[0].As<T>()[i], call.inputs[1].As<T>()[i], call.outputs[0].As<T>()[i],
                  call.outputs[1].As<T>()[i]);
    }
  });
}

void BatchNormOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  HWY_DYNAMIC_DISPATCH(RunBatchNorm)(call, epsilon, epilogue);
}

void BatchNormSumsOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunBatchNormSums)(call, epsilon);
}

void BatchNormGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunBatchNormGradient)(call, epsilon);
}

}  // namespace tally::internal
#endif
