// The checks of attention's options, and of the shapes and types of its inputs.

#include <cmath>
#include <string_view>

#include "tally/base/message.h"
#include "tally/base/tensor_spec.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/common/shape_rules.h"

namespace tally::internal {
namespace {

// Returns the features of one head.
int64_t RequireHeads(const TensorSpec& factor, std::string_view what, int64_t heads,
                     bool head_axis) {
  RequireFactorRank(factor, what, head_axis);
  const int64_t features = factor.shape[-1];
  if (head_axis) {
    if (features > 0 && factor.shape[-3] == heads) return features;
    Reject("the ", what, " are ", factor.shape, ", but must have ", heads, " heads and a width");
  }
  if (features > 0 && features % heads == 0) return features / heads;
  Reject("the ", what, " have ", features, " features, which do not divide into ", heads, " heads");
}

// This and the next return the width of one head's values.
int64_t RequirePackedFactors(const AttentionSettings& settings, const TensorSpec& packed) {
  constexpr std::string_view kWhat = "packed queries, keys and values";
  RequireFactorRank(packed, kWhat, /*head_axis=*/false);
  const int64_t features = packed.shape[-1];
  if (settings.heads <= features && features % (settings.heads + 2 * settings.key_heads) == 0) {
    return features / (settings.heads + 2 * settings.key_heads);
  }
  Reject("the ", kWhat, " have ", features, " features, which do not divide into ",
         settings.key_heads == settings.heads
             ? Message("three times ", settings.heads, " heads")
             : Message(settings.heads, " heads and twice ", settings.key_heads, " key heads"));
}

int64_t RequireMatchingFactors(const AttentionSettings& settings, InputSpecs factors) {
  const bool head_axis = settings.head_axis;
  const int64_t query_width = RequireHeads(factors[0], "queries", settings.heads, head_axis);
  const int64_t key_width = RequireHeads(factors[1], "keys", settings.key_heads, head_axis);
  const int64_t value_width = RequireHeads(factors[2], "values", settings.key_heads, head_axis);
  const Shape& keys = factors[1].shape;
  const Shape& values = factors[2].shape;
  if (settings.Samples(factors[0]) != settings.Samples(factors[1]) || query_width != key_width) {
    Reject("the queries ", factors[0].shape, " and the keys ", keys, " may differ only in length",
           " and in their numbers of heads, which are ", settings.heads, " and ",
           settings.key_heads);
  }
  if (ReplaceAxis(keys, -1, {}) != ReplaceAxis(values, -1, {})) {
    Reject("the keys ", keys, " and the values ", values, " may differ only in the last axis");
  }
  return value_width;
}

void RequirePairValues(const TensorSpec& array, std::string_view what, DType dtype,
                       const Shape& pairs) {
  bool fits = Widened(array.dtype) == Widened(dtype) && array.shape.rank() <= pairs.rank();
  for (int back = 1; fits && back <= array.shape.rank(); ++back) {
    fits = array.shape[-back] == 1 || array.shape[-back] == pairs[-back];
  }
  if (fits) return;
  Reject("the ", what, " is ", array.dtype, " ", array.shape, ", but must be ", dtype,
         " and broadcast to ", pairs, ", which is [..., heads, queries, keys]");
}

void RequireMasks(const AttentionSettings& settings, InputSpecs inputs) {
  if (settings.key() == settings.factors()) return;
  const Shape samples = settings.Samples(inputs[0]);
  const int64_t keys = settings.KeyCount(inputs);
  if (settings.padded) {
    const TensorSpec& padding = inputs[settings.factors()];
    const Shape each_key = ReplaceAxis({0, keys}, 0, samples);
    if (padding.dtype != DType::kBool || padding.shape != each_key) {
      Reject("the padding is ", padding.dtype, " ", padding.shape, ", but must be bool ", each_key,
             ", one for each key");
    }
  }
  if (!settings.masked && !settings.biased) return;
  const Shape pairs = PairShape(samples, settings.heads, inputs[0].shape[-2], keys);
  if (settings.masked) RequirePairValues(inputs[settings.mask()], "mask", DType::kBool, pairs);
  if (settings.biased) RequirePairValues(inputs[settings.bias()], "bias", inputs[0].dtype, pairs);
}

}  // namespace

void RequireFactorRank(const TensorSpec& factor, std::string_view what, bool head_axis) {
  if (factor.shape.rank() >= (head_axis ? 3 : 2)) return;
  Reject("the ", what, " are ", factor.shape, ", but must be ",
         head_axis ? "[..., heads, length, width]" : "[..., length, features]");
}

void RequireAttentionOptions(const AttentionSettings& settings) {
  if (settings.heads < 1) Reject("heads is ", settings.heads, ", but must be at least 1");
  if (settings.key_heads < 1 || settings.heads % settings.key_heads != 0) {
    Reject("key_heads is ", settings.key_heads, ", but must divide the ", settings.heads, " heads");
  }
  if (settings.scale && !std::isfinite(*settings.scale)) {
    Reject("the scale is ", *settings.scale, ", but must be finite");
  }
  if (settings.align_end && !settings.causal) Reject("align_end hides nothing; set causal too");
}

int64_t RequireAttentionInputs(const AttentionSettings& settings, InputSpecs inputs) {
  const InputSpecs factors = inputs.first(settings.factors());
  const TensorSpec& queries = factors[0];
  RequireSameType(factors);
  RequireFloating(queries, "the input");
  RequireAttentionOptions(settings);
  const int64_t width = settings.packed ? RequirePackedFactors(settings, queries)
                                        : RequireMatchingFactors(settings, factors);
  RequireMasks(settings, inputs);
  return width;
}

}  // namespace tally::internal
