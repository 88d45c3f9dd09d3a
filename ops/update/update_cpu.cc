#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "tally/backend/cpu/strided_loop.h"
#include "tally/ops/update/update_op.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/update/update_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

// The rules come by value: no store can alias a copy, so its constants stay in registers.

// `velocities` is null without momentum.
HWY_FLATTEN void UpdateBySgd(SgdRule rule, double learning_rate, int64_t size,
                             const float* gradients, float* values, float* velocities) {
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    FloatVec value = Load(values + i, count);
    FloatVec velocity = velocities == nullptr ? FloatVec(0) : Load(velocities + i, count);
    rule.Update(learning_rate, Load(gradients + i, count), value, velocity);
    Store(value, values + i, count);
    if (velocities != nullptr) Store(velocity, velocities + i, count);
  });
}

// `velocities` and `means` are null where the rule has no use for them.
HWY_FLATTEN void UpdateByRmsProp(RmsPropRule rule, double learning_rate, int64_t size,
                                 const float* gradients, float* values, float* squares,
                                 float* velocities, float* means) {
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    FloatVec value = Load(values + i, count);
    FloatVec square = Load(squares + i, count);
    FloatVec velocity = velocities == nullptr ? FloatVec(0) : Load(velocities + i, count);
    FloatVec mean = means == nullptr ? FloatVec(0) : Load(means + i, count);
    rule.Update(learning_rate, Load(gradients + i, count), value, square, velocity, mean);
    Store(value, values + i, count);
    Store(square, squares + i, count);
    if (velocities != nullptr) Store(velocity, velocities + i, count);
    if (means != nullptr) Store(mean, means + i, count);
  });
}

HWY_FLATTEN void UpdateByAdam(AdamRule rule, AdamRule::Factors factors, int64_t size,
                              const float* gradients, float* values, float* firsts,
                              float* seconds) {
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    FloatVec value = Load(values + i, count);
    FloatVec first = Load(firsts + i, count);
    FloatVec second = Load(seconds + i, count);
    rule.Update(factors, Load(gradients + i, count), value, first, second);
    Store(value, values + i, count);
    Store(first, firsts + i, count);
    Store(second, seconds + i, count);
  });
}

// `place` is that of the first element in its parameter.
HWY_FLATTEN void UpdateByNarrowAdam(AdamRule rule, AdamRule::Factors factors, int64_t place,
                                    int64_t size, const float* gradients, float* values,
                                    BFloat16* firsts, BFloat16* seconds) {
  const FloatBitsTag tag;
  auto words = hn::Add(hn::Set(tag, factors.noise.At(place)),
                       hn::Mul(hn::Iota(tag, 0), hn::Set(tag, RoundingNoise::kStride)));
  ForEachVector(size, [&](int64_t i, int64_t count) HWY_ATTR {
    FloatVec value = Load(values + i, count);
    FloatVec first = Load(firsts + i, count);
    FloatVec second = Load(seconds + i, count);
    rule.Update(factors, Load(gradients + i, count), value, first, second);
    Store(value, values + i, count);
    const auto noise = hn::IfThenZeroElse(hn::RebindMask(tag, IsNan(first + second).raw),
                                          hn::ShiftRight<16>(words));
    const auto noisy = [&](FloatVec x) HWY_ATTR {
      return FloatVec(hn::BitCast(FloatTag(), hn::Add(hn::BitCast(tag, x.raw), noise)));
    };
    StoreTruncated(noisy(first), firsts + i, count);
    StoreTruncated(noisy(second), seconds + i, count);
    words = hn::Add(words, hn::Set(tag, RoundingNoise::kStride * uint32_t{kFloatLanes}));
  });
}

}  // namespace
}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

HWY_EXPORT(UpdateBySgd);
HWY_EXPORT(UpdateByRmsProp);
HWY_EXPORT(UpdateByAdam);
HWY_EXPORT(UpdateByNarrowAdam);

// Consecutive elements of one parameter.
struct Piece {
  template <typename T = float>
  T* Of(const TensorView& array) const {
    return array.As<T>() + first;
  }

  size_t parameter;
  int64_t first;
  int64_t size;
};

// Splits the parameters as if they lay end to end, so that small ones share a task.
void ForEachPiece(const CpuCall& call, absl::FunctionRef<void(const Piece&)> body) {
  int64_t total = 0;
  for (const TensorView& gradient : call.inputs) total += gradient.size();
  call.parallel.ForRanges(total, kElementwiseGrain, [&](int64_t begin, int64_t end) {
    int64_t start = 0;
    for (size_t parameter = 0; start < end; ++parameter) {
      const int64_t stop = start + call.inputs[parameter].size();
      const int64_t first = std::max(begin, start);
      const int64_t size = std::min(end, stop) - first;
      if (size > 0) body({.parameter = parameter, .first = first - start, .size = size});
      start = stop;
    }
  });
}

}  // namespace

void SgdUpdateOp::Run(const CpuCall& call) const {
  ForEachPiece(call, [&](const Piece& piece) {
    const auto targets = call.outputs.subspan(piece.parameter * TargetsPerParameter());
    const auto update = HWY_DYNAMIC_DISPATCH(UpdateBySgd);
    update(RuleOf(piece.parameter), call.step.learning_rate * RateScaleOf(piece.parameter),
           piece.size, piece.Of(call.inputs[piece.parameter]), piece.Of(targets[0]),
           rule.momentum != 0 ? piece.Of(targets[1]) : nullptr);
  });
}

void RmsPropUpdateOp::Run(const CpuCall& call) const {
  const size_t each = TargetsPerParameter();
  ForEachPiece(call, [&](const Piece& piece) {
    const auto targets = call.outputs.subspan(piece.parameter * each, each);
    const auto update = HWY_DYNAMIC_DISPATCH(UpdateByRmsProp);
    update(RuleOf(piece.parameter), call.step.learning_rate * RateScaleOf(piece.parameter),
           piece.size, piece.Of(call.inputs[piece.parameter]), piece.Of(targets[0]),
           piece.Of(targets[1]), rule.momentum != 0 ? piece.Of(targets[2]) : nullptr,
           rule.centered ? piece.Of(targets.back()) : nullptr);
  });
}

void AdamUpdateOp::Run(const CpuCall& call) const {
  auto* const steps = (counted ? call.inputs : call.outputs).back().As<int64_t>();
  CpuCall of_gradients = call;
  if (counted) {
    of_gradients.inputs = call.inputs.first(1);
  } else {
    for (const int64_t slot : slots) ++steps[slot];
  }
  ForEachPiece(of_gradients, [&](const Piece& piece) {
    const auto targets = call.outputs.subspan(piece.parameter * kTargetsPerParameter);
    const AdamRule own = RuleOf(piece.parameter);
    const double rate = call.step.learning_rate * RateScaleOf(piece.parameter);
    const AdamRule::Factors factors = own.FactorsAt(rate, steps[slots[piece.parameter]]);
    const float* const gradients = piece.Of(call.inputs[piece.parameter]);
    if (rule.state_type == DType::kBFloat16) {
      const auto update = HWY_DYNAMIC_DISPATCH(UpdateByNarrowAdam);
      update(own, factors, first_element + piece.first, piece.size, gradients, piece.Of(targets[0]),
             piece.Of<BFloat16>(targets[1]), piece.Of<BFloat16>(targets[2]));
    } else {
      const auto update = HWY_DYNAMIC_DISPATCH(UpdateByAdam);
      update(own, factors, piece.size, gradients, piece.Of(targets[0]), piece.Of(targets[1]),
             piece.Of(targets[2]));
    }
  });
}

}  // namespace tally::internal
#endif
