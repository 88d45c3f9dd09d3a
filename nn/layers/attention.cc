#include "tally/nn/attention.h"

#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_call.h"
#include "tally/nn/normalization.h"
#include "tally/ops/attention.h"
#include "tally/ops/matmul.h"
#include "tally/ops/random.h"
#include "tally/ops/random/random_op.h"
#include "tally/ops/views.h"

namespace tally::nn {

using internal::AtLeastOne;
using internal::BlockCall;
using internal::Reject;

namespace {

int64_t WidthOfHeads(int64_t width, int64_t heads) {
  AtLeastOne(width, "MultiHeadAttention: width");
  if (width % AtLeastOne(heads, "MultiHeadAttention: heads") != 0) {
    Reject("MultiHeadAttention: a width of ", width, " does not divide into ", heads, " heads");
  }
  return width;
}

void RequireSequences(const NDArray& x, int64_t width) {
  if (x.dtype() == DType::kFloat32 && x.shape().rank() >= 2 && x.shape()[-1] == width) return;
  Reject("an input is ", x.dtype(), " ", x.shape(), ", but must be float32 [batch, length, ", width,
         "], or a bool padding mask that comes last");
}

// Removes the padding mask from the end of `inputs`. Not defined if there is none.
NDArray TakePadding(std::span<const NDArray>& inputs) {
  if (inputs.size() < 2 || inputs.back().dtype() != DType::kBool) return {};
  const NDArray& padding = inputs.back();
  inputs = inputs.first(inputs.size() - 1);
  return padding;
}

}  // namespace

MultiHeadAttention::MultiHeadAttention(int64_t width, int64_t heads,
                                       MultiHeadAttentionOptions options)
    : Block("attention"),
      width_(WidthOfHeads(width, heads)),
      heads_(heads),
      options_(options),
      weight_(AddParameter("in_proj_weight", {3 * width, width}, Xavier())),
      bias_(AddParameter("in_proj_bias", {3 * width}, Constant(0))),
      output_(&AddChild("out_proj", Dense(width, {.bias_initializer = Constant(0)}))) {
  const internal::OpScope scope("attention", {});
  internal::RequireDropoutRate(options.dropout);
}

std::vector<NDArray> MultiHeadAttention::ForwardMany(std::span<const NDArray> inputs) {
  const Name site("weighted", BlockCall::Site());
  const AttentionOptions options{.heads = heads_,
                                 .causal = options_.causal,
                                 .padding = TakePadding(inputs),
                                 .dropout = options_.dropout};
  {
    const internal::OpScope scope("attention", BlockCall::OutputName());
    if (inputs.empty() || inputs.size() > 3) {
      Reject("it takes one to three arrays and a padding mask, but was given ", inputs.size());
    }
    for (const NDArray& input : inputs) RequireSequences(input, width_);
  }
  const Name projection("in_proj", BlockCall::Site());
  const auto project = [&](const NDArray& x, int64_t part) {
    const auto rows = [&](const Parameter& parameter) {
      return Slice(parameter.value(), 0, part * width_, (part + 1) * width_, projection);
    };
    return Linear(x, rows(weight_), rows(bias_), projection);
  };
  NDArray weighted;
  if (inputs.size() == 1) {
    weighted =
        SelfAttention(Linear(inputs[0], weight_.value(), bias_.value(), projection), options, site);
  } else {
    const NDArray queries = project(inputs[0], 0);
    const NDArray keys = project(inputs[1], 1);
    weighted = Attention(queries, keys, project(inputs.back(), 2), options, site);
  }
  return {(*output_)(weighted, BlockCall::Site())};
}

TransformerLayer::TransformerLayer(int64_t width, int64_t heads, TransformerLayerOptions options)
    : Block("transformer"),
      width_(width),
      options_(options),
      attention_(&AddChild(
          "self_attn", MultiHeadAttention(width, heads,
                                          {.causal = options.causal, .dropout = options.dropout}))),
      widen_(&AddChild("linear1",
                       Dense(AtLeastOne(options.feedforward, "TransformerLayer: feedforward"),
                             {.activation = options.activation}))),
      narrow_(&AddChild("linear2", Dense(width))),
      attention_norm_(&AddChild("norm1", LayerNorm({.epsilon = options.epsilon}))),
      dense_norm_(&AddChild("norm2", LayerNorm({.epsilon = options.epsilon}))) {}

std::vector<NDArray> TransformerLayer::ForwardMany(std::span<const NDArray> inputs) {
  const std::source_location where = BlockCall::Site();
  const NDArray padding = TakePadding(inputs);
  {
    const internal::OpScope scope("transformer", BlockCall::OutputName());
    for (const NDArray& input : inputs) RequireSequences(input, width_);
    if (inputs.size() != 1) Reject("it takes {x} or {x, padding}, where the padding is bool");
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
    std::vector<NDArray> operands = {x};
    if (padding.defined()) operands.push_back(padding);
    return (*attention_)(operands, where).front();
  });
  return {residual(attended, *dense_norm_,
                   [&](const NDArray& x) { return (*narrow_)(drop((*widen_)(x, where)), where); })};
}

}  // namespace tally::nn
