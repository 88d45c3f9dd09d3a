#include "tally/ops/attention/attention_problem.h"

#include <cmath>
#include <cstddef>

#include "tally/ops/random/random_op.h"

namespace tally::internal {
namespace {

// Of the axis that is `back` from the end, if `spec` were broadcast.
int64_t BroadcastStride(const TensorSpec& spec, int back) {
  const int axis = spec.shape.rank() - back;
  return axis >= 0 && spec.shape[axis] > 1 ? spec.strides[axis] : 0;
}

// `heads` counts all that the array holds.
HeadMatrices MatricesOf(const TensorView& array, bool head_axis, int64_t heads) {
  const int64_t length = array.shape[-2];
  const int64_t width = array.shape[-1] / (head_axis ? 1 : heads);
  return {.data = array.data,
          .length = length,
          .width = width,
          .sample_stride = WalkOfSamples(array, head_axis).run_stride(),
          .head_stride = head_axis ? BroadcastStride(array, 3) : width,
          .row_stride = length > 1 ? BroadcastStride(array, 2) : array.shape[-1],
          .group = 1};
}

}  // namespace

AttentionFactors::AttentionFactors(const AttentionSettings& settings,
                                   std::span<const TensorView> arrays) {
  const int64_t heads = settings.heads;
  const int64_t key_heads = settings.key_heads;
  if (settings.packed) {
    queries = keys = values = MatricesOf(arrays[0], /*head_axis=*/false, heads + 2 * key_heads);
    if (arrays[0].size() > 0 && arrays[0].data != nullptr) {
      const size_t head_bytes = queries.width * SizeOf(arrays[0].dtype);
      keys.data = arrays[0].As<std::byte>() + heads * head_bytes;
      values.data = arrays[0].As<std::byte>() + (heads + key_heads) * head_bytes;
    }
  } else {
    queries = MatricesOf(arrays[0], settings.head_axis, heads);
    keys = MatricesOf(arrays[1], settings.head_axis, key_heads);
    values = MatricesOf(arrays[2], settings.head_axis, key_heads);
  }
  keys.group = values.group = heads / key_heads;
}

size_t AttentionFactors::HeadSumBytes() const {
  return AlignUp(keys.length * (keys.width + values.width) * sizeof(float), kCpuAlignment);
}

PairValues::PairValues(const TensorView& array, const Shape& samples)
    : data(array.data),
      is_narrow(array.dtype == DType::kBFloat16),
      head_stride(BroadcastStride(array, 3)),
      query_stride(BroadcastStride(array, 2)),
      key_stride(BroadcastStride(array, 1)) {
  for (int back = samples.rank(); back > 0; --back) {
    batch.Append(samples[-back], BroadcastStride(array, 3 + back));
  }
}

BiasGroups::BiasGroups(const Shape& bias, const Shape& samples, int64_t heads, int64_t queries,
                       int64_t keys) {
  const TensorSpec all =
      TensorSpec::RowMajor(DType::kBool, PairShape(samples, heads, queries, keys));
  for (int back = all.shape.rank(); back > 0; --back) {
    AxisWalk& walk = back <= bias.rank() && bias[-back] > 1 ? kept : summed;
    walk.Append(all.shape[-back], BroadcastStride(all, back));
  }
}

AttentionProblem::AttentionProblem(const AttentionSettings& settings,
                                   std::span<const TensorView> inputs)
    : AttentionFactors(settings, inputs),
      batch(settings.Samples(inputs[0]).num_elements()),
      heads(settings.heads),
      query_blocks(DivideUp(queries.length, kQueryBlock)),
      head_axis(settings.head_axis),
      causal(settings.causal),
      earlier_keys(settings.align_end ? keys.length - queries.length : 0),
      padding(settings.padded ? inputs[settings.factors()].As<bool>() : nullptr),
      scale(settings.scale.value_or(1 / std::sqrt(static_cast<double>(queries.width)))),
      drops(settings.dropout > 0),
      random(drops ? inputs[settings.key()].As<RandomKey>() : nullptr),
      first_sample(settings.first_sample),
      drop_threshold(DropoutOp(settings.dropout).Threshold()),
      kept_scale(DropoutOp(settings.dropout).Scale()) {
  if (settings.masked) mask = PairValues(inputs[settings.mask()], settings.Samples(inputs[0]));
  if (settings.biased) bias = PairValues(inputs[settings.bias()], settings.Samples(inputs[0]));
}

HeadMatrices AttentionProblem::Result(const TensorView& array) const {
  return MatricesOf(array, head_axis, heads);
}

}  // namespace tally::internal
