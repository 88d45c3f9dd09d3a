#include <algorithm>
#include <cmath>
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

// MaxPoolOp's second output. Kernels hold taps as floating numbers, to select them with the values.
class NotedTaps {
 public:
  explicit NotedTaps(const TensorView& taps)
      : bytes_(taps.dtype == DType::kUInt8 ? taps.As<uint8_t>() : nullptr),
        words_(taps.dtype == DType::kInt32 ? taps.As<int32_t>() : nullptr) {}

  template <typename T>
  LanesOf<T> Read(int64_t offset, int64_t count) const {
    if constexpr (kLanesOf<T> > 1) {
      if (count == kFloatLanes) {
        return hn::ConvertTo(FloatTag(),
                             bytes_ != nullptr
                                 ? hn::PromoteTo(WordTag(), hn::LoadU(ByteTag(), bytes_ + offset))
                                 : hn::LoadU(WordTag(), words_ + offset));
      }
    }
    T lanes[kLanesOf<T>] = {};
    for (int64_t i = 0; i < count; ++i)
      lanes[i] = bytes_ != nullptr ? bytes_[offset + i] : words_[offset + i];
    return Load(lanes);
  }

  template <typename T>
  void Write(const LanesOf<T>& taps, int64_t offset, int64_t count) const {
    if constexpr (kLanesOf<T> > 1) {
      if (count == kFloatLanes) {
        const auto words = hn::ConvertTo(WordTag(), taps.raw);
        if (bytes_ != nullptr)
          hn::StoreU(hn::U8FromU32(hn::BitCast(hn::RebindToUnsigned<WordTag>(), words)), ByteTag(),
                     bytes_ + offset);
        if (words_ != nullptr) hn::StoreU(words, WordTag(), words_ + offset);
        return;
      }
    }
    T lanes[kLanesOf<T>];
    Store(taps, lanes);
    for (int64_t i = 0; i < count; ++i) {
      if (bytes_ != nullptr) bytes_[offset + i] = static_cast<uint8_t>(lanes[i]);
      if (words_ != nullptr) words_[offset + i] = static_cast<int32_t>(lanes[i]);
    }
  }

 private:
  using ByteTag = hn::Rebind<uint8_t, FloatTag>;
  using WordTag = hn::Rebind<int32_t, FloatTag>;

  // Both are null if there is no such output.
  uint8_t* bytes_;
  int32_t* words_;
};

template <typename T>
LanesOf<T> Whole(int64_t number) {
  return LanesOf<T>(static_cast<T>(number));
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
void ScatterMaxPoolGradient(const CpuCall& call, const Pooling& pooling) {
  const auto scatter = [&](auto distance) {
    ForInputRows(call.parallel, pooling, [&](int64_t begin, int64_t end) {
      ScatterToMaxima(pooling, begin, end, call.inputs[0].As<T>(), call.outputs[0].As<T>(),
                      distance);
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
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    const T* x = call.inputs[0].As<T>();
    T* result = call.outputs[0].As<T>();
    const auto reduce = [=](const ClippedWindow& window, int64_t input, int64_t output,
                            int64_t count) HWY_ATTR {
      LanesOf<T> best = Load(x + input, count);
      LanesOf<T> best_tap = Whole<T>(window.first_tap);
      window.ForEachTap([&](int64_t distance, int64_t tap) HWY_ATTR {
        if (tap == window.first_tap) return;
        const LanesOf<T> value = Load(x + input + distance, count);
        const auto beats = BeatsMaximum(value, best);
        best = Select(beats, value, best);
        best_tap = Select(beats, Whole<T>(tap), best_tap);
      });
      Store(best, result + output, count);
      taps.Write<T>(best_tap, output, count);
    };
    ReduceWindows<T>(call.parallel, pooling, reduce);
  });
}

void RunMaxPoolGradient(const CpuCall& call, const Pooling& pooling) {
  const NotedTaps taps(call.inputs[1]);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    if (!pooling.rows.IsTiled() || !pooling.columns.IsTiled()) {
      return ScatterMaxPoolGradient<T>(call, pooling);
    }
    const T* gradient = call.inputs[0].As<T>();
    const auto share = [=](int64_t /*divisor*/, int64_t output, int64_t count) HWY_ATTR {
      const LanesOf<T> noted = taps.Read<T>(output, count);
      const LanesOf<T> whole = Load(gradient + output, count);
      return [=](int64_t tap)
                 HWY_ATTR { return Select(noted == Whole<T>(tap), whole, LanesOf<T>(0)); };
    };
    ForInputRows(call.parallel, pooling, [&](int64_t begin, int64_t end) {
      SpreadOverTiles(pooling, begin, end, call.outputs[0].As<T>(), share);
    });
  });
}

void RunAveragePool(const CpuCall& call, const Pooling& pooling) {
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    const T* x = call.inputs[0].As<T>();
    T* result = call.outputs[0].As<T>();
    const auto reduce = [=](const ClippedWindow& window, int64_t input, int64_t output,
                            int64_t count) HWY_ATTR {
      LanesOf<T> sum(0);
      window.ForEachTap([&](int64_t distance, int64_t /*tap*/)
                            HWY_ATTR { sum = sum + Load(x + input + distance, count); });
      Store(sum / Whole<T>(window.divisor), result + output, count);
    };
    ReduceWindows<T>(call.parallel, pooling, reduce);
  });
}

void RunAveragePoolGradient(const CpuCall& call, const Pooling& pooling) {
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    const T* gradient = call.inputs[0].As<T>();
    const auto share = [=](int64_t divisor, int64_t output, int64_t count) HWY_ATTR {
      const LanesOf<T> part = Load(gradient + output, count) / Whole<T>(divisor);
      return [=](int64_t /*tap*/) HWY_ATTR { return part; };
    };
    SpreadWindows(call.parallel, pooling, call.outputs[0].As<T>(), share);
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

void MaxPoolGradientOp::Run(const CpuCall& call) const {
  HWY_DYNAMIC_DISPATCH(RunMaxPoolGradient)(call, window.Over(input_shape));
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
