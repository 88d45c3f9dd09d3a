#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/pool/pool_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/pool/pool_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/ops/pool/pool_walk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

bool BeatsMaximum(double x, double best) { return x > best || std::isnan(x); }
FloatMask BeatsMaximum(FloatVec x, FloatVec best) {
  return hn::Or(hn::Gt(x.raw, best.raw), hn::IsNaN(x.raw));
}

using TapTag = hn::Rebind<int32_t, FloatTag>;

// A tap for each lane. Those of floats are integers in disguise, to be selected with the values.
template <typename T>
LanesOf<T> SameTap(int64_t tap) {
  if constexpr (std::same_as<T, double>) {
    return static_cast<double>(tap);
  } else {
    return hn::BitCast(FloatTag(), hn::Set(TapTag(), static_cast<int32_t>(tap)));
  }
}

bool AreSameTaps(double a, double b) { return a == b; }
FloatMask AreSameTaps(FloatVec a, FloatVec b) {
  return hn::RebindMask(FloatTag(),
                        hn::Eq(hn::BitCast(TapTag(), a.raw), hn::BitCast(TapTag(), b.raw)));
}

// MaxPoolOp's second output.
class NotedTaps {
 public:
  explicit NotedTaps(const TensorView& taps)
      : bytes_(taps.dtype == DType::kUInt8 ? taps.As<uint8_t>() : nullptr),
        words_(taps.dtype == DType::kInt32 ? taps.As<int32_t>() : nullptr) {}

  template <typename T>
  LanesOf<T> Read(int64_t offset, int64_t count) const {
    if constexpr (std::same_as<T, double>) {
      return At(offset);
    } else {
      if (count == kFloatLanes && bytes_ != nullptr) {
        return hn::BitCast(FloatTag(),
                           hn::PromoteTo(TapTag(), hn::LoadU(ByteTag(), bytes_ + offset)));
      }
      int32_t lanes[kFloatLanes] = {};
      for (int64_t i = 0; i < count; ++i) lanes[i] = At(offset + i);
      return hn::BitCast(FloatTag(), hn::LoadU(TapTag(), lanes));
    }
  }

  void Write(double tap, int64_t offset, int64_t /*count*/) const {
    Set(offset, static_cast<int32_t>(tap));
  }

  void Write(FloatVec taps, int64_t offset, int64_t count) const {
    if (count == kFloatLanes && bytes_ != nullptr) {
      return hn::StoreU(hn::U8FromU32(hn::BitCast(FloatBitsTag(), taps.raw)), ByteTag(),
                        bytes_ + offset);
    }
    if (bytes_ == nullptr && words_ == nullptr) return;
    int32_t lanes[kFloatLanes];
    hn::StoreU(hn::BitCast(TapTag(), taps.raw), TapTag(), lanes);
    for (int64_t i = 0; i < count; ++i) Set(offset + i, lanes[i]);
  }

 private:
  using ByteTag = hn::Rebind<uint8_t, FloatTag>;

  int32_t At(int64_t offset) const { return bytes_ != nullptr ? bytes_[offset] : words_[offset]; }
  void Set(int64_t offset, int32_t tap) const {
    if (bytes_ != nullptr) bytes_[offset] = static_cast<uint8_t>(tap);
    if (words_ != nullptr) words_[offset] = tap;
  }

  // Both are null if there is no such output.
  uint8_t* bytes_;
  int32_t* words_;
};

template <typename T>
LanesOf<T> Whole(int64_t number) {
  return LanesOf<T>(static_cast<T>(number));
}

LoopRows InputRows(const Pooling& pooling, int64_t begin, int64_t end) {
  return {pooling.InputAt(0, begin, 0), pooling.InputAt(0, end - begin, 0)};
}

// Where windows overlap, adding each gradient to its own maximum beats visiting every tap with
// vectors. distance(i) is how far result i's maximum lies from its window's corner.
template <typename T, typename Distance>
HWY_NOINLINE void ScatterToMaxima(Pooling pooling, int64_t begin, int64_t end, const T* gradient,
                                  T* result, Distance distance) {
  const PoolAxis& rows = pooling.rows;
  const int64_t first = pooling.InputAt(0, begin, 0);
  const auto size = static_cast<uint64_t>(pooling.InputAt(0, end - begin, 0));
  result += first;
  std::fill_n(result, size, 0);
  for (int64_t image = begin / rows.input; image * rows.input < end; ++image) {
    const int64_t top = std::max<int64_t>(begin - image * rows.input, 0);
    const int64_t last_y = rows.WindowsOver(end - 1 - image * rows.input).end - 1;
    for (int64_t y = rows.WindowsOver(top).begin; y <= last_y; ++y) {
      int64_t i = pooling.OutputAt(image, y, 0);
      for (int64_t x = 0; x < pooling.columns.output; ++x) {
        const int64_t corner =
            pooling.InputAt(image, rows.Position(y, 0), pooling.columns.Position(x, 0)) - first;
        for (int64_t channel = 0; channel < pooling.channels; ++channel, ++i) {
          const auto at = static_cast<uint64_t>(corner + channel + distance(i));
          if (HWY_LIKELY(at < size)) result[at] += gradient[i];  // Else it is another task's.
        }
      }
    }
  }
}

template <typename T>
void ScatterMaxPoolGradient(const CpuCall& call, const Pooling& pooling, const Epilogue& epilogue) {
  const auto scatter = [&](auto distance) {
    ForInputRows(call.parallel, pooling, [&](int64_t begin, int64_t end) {
      ScatterToMaxima(pooling, begin, end, call.inputs[0].As<T>(), call.outputs[0].As<T>(),
                      distance);
      epilogue.Apply(InputRows(pooling, begin, end));
    });
  };
  const auto distance_of = [&](int64_t tap) {
    return pooling.InputAt(0, tap / pooling.columns.kernel * pooling.rows.dilation,
                           tap % pooling.columns.kernel * pooling.columns.dilation);
  };
  const TensorView& taps = call.inputs[1];
  if (taps.dtype == DType::kInt32) {
    return scatter([&, words = taps.As<int32_t>()](int64_t i) { return distance_of(words[i]); });
  }
  int64_t distances[UINT8_MAX + 1];
  for (int64_t tap = 0; tap < pooling.Tap(pooling.rows.kernel, 0); ++tap)
    distances[tap] = distance_of(tap);
  scatter([&, bytes = taps.As<uint8_t>()](int64_t i) { return distances[bytes[i]]; });
}

}  // namespace

void RunMaxPool(const CpuCall& call, const Pooling& pooling) {
  const NotedTaps taps(call.outputs.size() > 1 ? call.outputs[1] : TensorView());
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    using T = Computed<S>;
    const S* x = call.inputs[0].As<S>();
    S* result = call.outputs[0].As<S>();
    const auto reduce = [=](const auto& window, int64_t input, int64_t output, int64_t count)
                            HWY_ATTR {
                              LanesOf<T> best = Load(x + input, count);
                              LanesOf<T> best_tap = SameTap<T>(window.first_tap);
                              window.ForEachLaterTap([&](int64_t distance, int64_t tap) HWY_ATTR {
                                const LanesOf<T> value = Load(x + input + distance, count);
                                const auto beats = BeatsMaximum(value, best);
                                best = Select(beats, value, best);
                                best_tap = Select(beats, SameTap<T>(tap), best_tap);
                              });
                              PrefetchForWriting(result + output, kPoolPrefetchBytes);
                              Store(best, result + output, count);
                              taps.Write(best_tap, output, count);
                            };
    ReduceWindows<T>(call.parallel, pooling, reduce);
  });
}

void RunMaxPoolGradient(const CpuCall& call, const Pooling& pooling, const Epilogue& epilogue) {
  if (!pooling.IsTiled()) {
    return VisitFloating(call.inputs[0].dtype,
                         [&]<typename T>() { ScatterMaxPoolGradient<T>(call, pooling, epilogue); });
  }
  const NotedTaps taps(call.inputs[1]);
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    using T = Computed<S>;
    const S* gradient = call.inputs[0].As<S>();
    const auto share = [=](int64_t /*divisor*/, int64_t output, int64_t count,
                           const auto& use) HWY_ATTR {
      const LanesOf<T> noted = taps.Read<T>(output, count);
      const LanesOf<T> whole = Load(gradient + output, count);
      use([&](int64_t tap) HWY_ATTR {
        return Select(AreSameTaps(noted, SameTap<T>(tap)), whole, LanesOf<T>(0));
      });
    };
    ForInputRows(call.parallel, pooling, [&](int64_t begin, int64_t end) {
      SpreadOverTiles(pooling, begin, end, call.outputs[0].As<S>(), share);
      epilogue.Apply(InputRows(pooling, begin, end));
    });
  });
}

void RunAveragePool(const CpuCall& call, const Pooling& pooling) {
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    using T = Computed<S>;
    const S* x = call.inputs[0].As<S>();
    S* result = call.outputs[0].As<S>();
    const auto reduce = [=](const auto& window, int64_t input, int64_t output,
                            int64_t count) HWY_ATTR {
      LanesOf<T> sum = LanesOf<T>(0) + Load(x + input, count);
      window.ForEachLaterTap([&](int64_t distance, int64_t /*tap*/)
                                 HWY_ATTR { sum = sum + Load(x + input + distance, count); });
      PrefetchForWriting(result + output, kPoolPrefetchBytes);
      Store(sum / Whole<T>(window.divisor), result + output, count);
    };
    ReduceWindows<T>(call.parallel, pooling, reduce);
  });
}

void RunAveragePoolGradient(const CpuCall& call, const Pooling& pooling) {
  VisitStorage(call.inputs[0].dtype, [&]<typename S>() {
    using T = Computed<S>;
    const S* gradient = call.inputs[0].As<S>();
    const auto share = [=](int64_t divisor, int64_t output, int64_t count,
                           const auto& use) HWY_ATTR {
      const LanesOf<T> part = Load(gradient + output, count) / Whole<T>(divisor);
      use([&](int64_t /*tap*/) HWY_ATTR { return part; });
    };
    SpreadWindows(call.parallel, pooling, call.outputs[0].As<S>(), share);
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(RunMaxPool);
HWY_EXPORT(RunMaxPoolGradient);
HWY_EXPORT(RunAveragePool);
HWY_EXPORT(RunAveragePoolGradient);

void MaxPoolOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunMaxPool)(call, window.Over(call.inputs[0].shape));
}

void MaxPoolGradientOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  HWY_DYNAMIC_DISPATCH(RunMaxPoolGradient)(call, window.Over(input_shape), epilogue);
}

void AveragePoolOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunAveragePool)(call, window.Over(call.inputs[0].shape));
}

void AveragePoolGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunAveragePoolGradient)(call, pool.window.Over(input_shape));
}

void UpsampleOp::Run(const CpuCall& call) const {
  AveragePoolGradientOp(sum, call.outputs[0].shape).Run(call);
}

}  // namespace tally::internal
#endif
