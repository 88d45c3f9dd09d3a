#include <algorithm>
#include <cstdint>
#include <numbers>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/random/random_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/random/random_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/philox-inl.h"
#include "tally/backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// The top `kBits` bits as a fraction. Up to 24 are exact, and so stay below 1.
template <int kBits>
HWY_INLINE FloatVec Fraction(Words words) {
  const auto top = hn::BitCast(hn::RebindToSigned<WordTag>(), hn::ShiftRight<32 - kBits>(words));
  return FloatVec(hn::ConvertTo(FloatTag(), top)) * FloatVec(1.0 / (uint32_t{1} << kBits));
}

// The result is float32 or bfloat16.
HWY_INLINE void StoreDrawn(FloatVec x, const TensorView& result, int64_t first, int64_t count) {
  if (result.dtype == DType::kBFloat16) return Store(x, result.As<BFloat16>() + first, count);
  Store(x, result.As<float>() + first, count);
}

HWY_FLATTEN void UniformRange(const UniformOp& op, const CpuCall& call, int64_t begin,
                              int64_t end) {
  const FloatVec lowest(op.Lowest());
  const FloatVec highest(op.Highest());
  const FloatVec width = FloatVec(op.high) - lowest;
  const auto fill = [&](int64_t first, int64_t size, const uint32_t* words) HWY_ATTR {
    ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
      const FloatVec fraction = Fraction<24>(hn::Load(WordTag(), words + i));
      StoreDrawn(Min(lowest + width * fraction, highest), call.outputs[0], first + i, count);
    });
  };
  ForEachRandomTile(call.step.random, begin, end, fill);
}

// Box and Muller's method: words 2i and 2i + 1 give the elements of the same numbers.
HWY_FLATTEN void NormalRange(const NormalOp& op, const CpuCall& call, int64_t begin, int64_t end) {
  constexpr int64_t kStep = 2 * kFloatLanes;
  const FloatTag d;
  const FloatVec mean(op.mean);
  const FloatVec stddev(op.stddev);
  const auto fill = [&](int64_t first, int64_t size, const uint32_t* words) HWY_ATTR {
    for (int64_t i = 0; i < size; i += kStep) {
      Words even;
      Words odd;
      hn::LoadInterleaved2(WordTag(), words + i, even, odd);
      const FloatVec above_zero = Fraction<31>(even) + FloatVec(0x1p-32);
      const FloatVec radius = stddev * Sqrt(FloatVec(-2) * Log(above_zero));
      const FloatVec angle = FloatVec(2 * std::numbers::pi) * Fraction<24>(odd);
      float values[kStep];
      hn::StoreInterleaved2((mean + radius * hn::Cos(d, angle.raw)).raw,
                            (mean + radius * hn::Sin(d, angle.raw)).raw, d, values);
      ForEachVector(std::min(kStep, size - i), [&](int64_t j, int64_t count) HWY_ATTR {
        StoreDrawn(Load(values + j), call.outputs[0], first + i + j, count);
      });
    }
  };
  ForEachRandomTile(call.step.random, begin, end, fill);
}

template <typename S>
HWY_INLINE void Drop(const DropoutOp& op, int64_t size, const uint32_t* words, const S* input,
                     S* output) {
  const Words threshold = hn::Set(WordTag(), op.Threshold());
  const FloatVec scale(op.Scale());
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    const auto dropped = hn::Lt(hn::Load(WordTag(), words + i), threshold);
    const FloatVec factor = Select(hn::RebindMask(FloatTag(), dropped), FloatVec(0), scale);
    Store(Load(input + i, count) * factor, output + i, count);
  });
}

HWY_INLINE void Drop(const DropoutOp& op, int64_t size, const uint32_t* words, const double* input,
                     double* output) {
  const uint32_t threshold = op.Threshold();
  const double scale = op.Scale();
  for (int64_t i = 0; i < size; ++i) output[i] = input[i] * (words[i] < threshold ? 0 : scale);
}

HWY_FLATTEN void DropoutRange(const DropoutOp& op, const CpuCall& call, int64_t begin,
                              int64_t end) {
  const RandomKey key = *call.inputs[DropoutOp::kKey].As<RandomKey>();
  const auto drop = [&](int64_t word, int64_t size, const uint32_t* words) HWY_ATTR {
    const int64_t first = word - op.offset;
    VisitStorage(call.inputs[0].dtype, [&]<typename T>() HWY_ATTR {
      Drop(op, size, words, call.inputs[0].As<T>() + first, call.outputs[0].As<T>() + first);
    });
  };
  ForEachRandomTile(key, op.offset + begin, op.offset + end, drop);
}

}  // namespace
}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

constexpr int64_t kGrain = 8192;

HWY_EXPORT(UniformRange);
HWY_EXPORT(NormalRange);
HWY_EXPORT(DropoutRange);

}  // namespace

void UniformOp::Run(const CpuCall& call) const {
  call.parallel.ForRanges(call.outputs[0].size(), kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(UniformRange)(*this, call, begin, end);
  });
}

void NormalOp::Run(const CpuCall& call) const {
  call.parallel.ForRanges(call.outputs[0].size(), kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(NormalRange)(*this, call, begin, end);
  });
}

void RandomKeyOp::Run(const CpuCall& call) const {
  *call.outputs[0].As<RandomKey>() = call.step.random;
}

void DropoutOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  call.parallel.ForRanges(call.outputs[0].size(), kGrain, [&](int64_t begin, int64_t end) {
    HWY_DYNAMIC_DISPATCH(DropoutRange)(*this, call, begin, end);
    if (!epilogue.empty()) epilogue.Apply({begin, end - begin});
  });
}

void RandomIntOp::Run(const CpuCall& call) const {
  const auto base = static_cast<uint64_t>(low);  // Unsigned: the width may not fit an int64_t.
  const uint64_t width = static_cast<uint64_t>(high) - base;
  auto* const output = call.outputs[0].As<int64_t>();
  call.parallel.ForRanges(call.outputs[0].size(), kGrain, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      output[i] = static_cast<int64_t>(base + Below(width, Philox(call.step.random, i)));
    }
  });
}

}  // namespace tally::internal
#endif
