#include "tally/nn/attention.h"

#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_call.h"
#include "tally/nn/normalization.h"
#include "tally/ops/attention.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/compare.h"
#include "tally/ops/matmul.h"
#include "tally/ops/random.h"
#include "tally/ops/random/random_op.h"
#include "tally/ops/views.h"

namespace tally::nn {

using internal::AtLeastOne;
using internal::BlockCall;
using internal::Reject;

namespace {

// A child without a line takes its parent's, so a profile points into the user's code.
constexpr std::source_location kLineOfParent;

int64_t WidthOfHeads(int64_t width, int64_t heads) {
  AtLeastOne(width, "MultiHeadAttention: width");
  if (width % AtLeastOne(heads, "MultiHeadAttention: heads") != 0) {
    Reject("MultiHeadAttention: a width of ", width, " does not divide into ", heads, " heads");
  }
  return width;
}

int64_t WidthOfKeys(int64_t width, int64_t heads, const MultiHeadAttentionOptions& options) {
  const internal::OpScope scope("attention", {});
  const int64_t key_heads = options.key_heads.value_or(heads);
  internal::RequireAttentionOptions({.heads = heads,
                                     .key_heads = key_heads,
                                     .causal = options.causal,
                                     .align_end = options.align_end,
                                     .scale = options.scale});
  return width / heads * key_heads;
}

void RequireSequences(const NDArray& x, int64_t width) {
  if (internal::Widened(x.dtype()) == DType::kFloat32 && x.shape().rank() >= 2 &&
      x.shape()[-1] == width)
    return;
  Reject("an input is ", x.dtype(), " ", x.shape(), ", but must be float32 [batch, length, ", width,
         "]; after those may come a bool padding mask, and a mask or a bias of four axes");
}

// Any of them may be undefined.
struct AttentionMasks {
  NDArray padding, mask, bias;
};

// Removes them from the end of `inputs`.
AttentionMasks TakeMasks(std::span<const NDArray>& inputs) {
  AttentionMasks masks;
  for (; inputs.size() > 1; inputs = inputs.first(inputs.size() - 1)) {
    const NDArray& last = inputs.back();
    const bool is_bool = last.dtype() == DType::kBool;
    const bool of_pairs = last.shape().rank() == inputs.front().shape().rank() + 1;
    NDArray& place = !is_bool ? masks.bias : of_pairs ? masks.mask : masks.padding;
    if ((!is_bool && !of_pairs) || place.defined()) break;
    place = last;
  }
  return masks;
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads,
                                       MultiHeadAttentionOptions options)
    : Block("attention"),
      width_(WidthOfHeads(width, heads)),
      heads_(heads),
      key_width_(WidthOfKeys(width, heads, options)),
      options_(options),
      weight_(AddParameter("in_proj_weight", {width + 2 * key_width_, width}, Xavier())),
      bias_(AddParameter("in_proj_bias", {width + 2 * key_width_}, Constant(0))),
      output_(
          &AddChild("out_proj", Dense(width, {.bias_initializer = Constant(0)}), kLineOfParent)) {
  const internal::OpScope scope("attention", {});
  internal::RequireDropoutRate(options.dropout);
}

std::vector<NDArray> MultiHeadAttention::ForwardMany(std::span<const NDArray> inputs) {
  const Name site("weighted", BlockCall::Site());
  const AttentionMasks masks = TakeMasks(inputs);
  {
    const internal::OpScope scope("attention", BlockCall::OutputName());
    if (inputs.empty() || inputs.size() > 3) {
      Reject("it takes one to three arrays before the masks, but was given ", inputs.size());
    }
    for (const NDArray& input : inputs) RequireSequences(input, width_);
  }
  const AttentionOptions options{
      .heads = heads_,
      .causal = options_.causal,
      .padding = masks.padding,
      .dropout = options_.dropout,
      .mask = masks.mask.defined() ? Equal(masks.mask, 0, {"seen", BlockCall::Site()}) : NDArray(),
      .bias = masks.bias,
      .scale = options_.scale,
      .key_heads = options_.key_heads,
      .align_end = options_.align_end};
  const Name projection("in_proj", BlockCall::Site());
  const auto project = [&](const NDArray& x, int64_t first, int64_t count) {
    const auto rows = [&](const Parameter& parameter) {
      return Slice(parameter.value(), 0, first, first + count, projection);
    };
    return Linear(x, rows(weight_), rows(bias_), projection);
  };
  NDArray weighted;
  if (inputs.size() == 1) {
    weighted =
        SelfAttention(Linear(inputs[0], weight_.value(), bias_.value(), projection), options, site);
  } else {
    const NDArray queries = project(inputs[0], 0, width_);
    const NDArray keys = project(inputs[1], width_, key_width_);
    weighted = Attention(queries, keys, project(inputs.back(), width_ + key_width_, key_width_),
                         options, site);
  }
  return {(*output_)(weighted, BlockCall::Site())};
}

TransformerLayer::TransformerLayer(int64_t width, int64_t heads, TransformerLayerOptions options)
    : Block("transformer"),
      width_(width),
      options_(options),
      attention_(&AddChild("self_attn",
                           MultiHeadAttention(width, heads,
                                              {.causal = options.causal,
                                               .dropout = options.dropout,
                                               .scale = options.scale,
                                               .key_heads = options.key_heads}),
                           kLineOfParent)),
      widen_(&AddChild("linear1",
                       Dense(AtLeastOne(options.feedforward, "TransformerLayer: feedforward"),
                             {.activation = options.activation}),
                       kLineOfParent)),
      narrow_(&AddChild("linear2", Dense(width), kLineOfParent)),
      attention_norm_(&AddChild("norm1", LayerNorm({.epsilon = options.epsilon}), kLineOfParent)),
      dense_norm_(&AddChild("norm2", LayerNorm({.epsilon = options.epsilon}), kLineOfParent)) {}

std::vector<NDArray> TransformerLayer::ForwardMany(std::span<const NDArray> inputs) {
  const std::source_location where = BlockCall::Site();
  const std::span<const NDArray> all_inputs = inputs;
  TakeMasks(inputs);
  {
    const internal::OpScope scope("transformer", BlockCall::OutputName());
    for (const NDArray& input : inputs) RequireSequences(input, width_);
    if (inputs.size() != 1)
      Reject("it takes one array before the masks, but was given ", inputs.size());
  }
  const auto drop = [&](const NDArray& x) {
    return ApplyDropout(x, options_.dropout, {"dropout", where});
  };
  const auto residual = [&](const NDArray& x, Block& norm, const auto& branch) {
    NDArray change = drop(branch(options_.norm_first ? norm(x, where) : x));
    const NDArray sum = Apply(internal::AddOp(), {"residual", where}, std::move(change), x);
    return options_.norm_first ? sum : norm(sum, where);
  };
  const NDArray attended = residual(inputs.front(), *attention_norm_, [&](const NDArray& x) {
    std::vector<NDArray> operands(all_inputs.begin(), all_inputs.end());
    operands.front() = x;
    return (*attention_)(operands, where).front();
  });
  return {residual(attended, *dense_norm_,
                   [&](const NDArray& x) { return (*narrow_)(drop((*widen_)(x, where)), where); })};
}

}  // namespace tally::nn
