// Attention and recurrence.

#include "tests/onnx/node.h"

namespace tally::testing {
namespace {

// [batch, length, heads * width] to [batch, heads, length, width], and back.
NDArray OnnxSplitHeads(const NDArray& x, int64_t heads) {
  return Transpose(Reshape(x, {x.shape()[0], x.shape()[1], heads, -1}), 1, 2);
}
NDArray OnnxJoinHeads(const NDArray& x) {
  return Reshape(Transpose(x, 1, 2), {x.shape()[0], x.shape()[2], -1});
}

// ONNX's gates are input, output, forget and cell; PyTorch's are input, forget, cell and output.
NDArray OnnxReorderGates(const NDArray& x) {
  const std::vector<NDArray> gates = Split(x, x.shape()[0] / 4);
  return Concat({gates[0], gates[2], gates[3], gates[1]});
}

}  // namespace

// The scores are no output here: Tally never holds them all.
NDArray OnnxAttention(OnnxNode& node) {
  if (node.Get("softcap", 0.0) != 0) throw OnnxInexpressible("attention with capped scores");
  node.PassOver("qk_matmul_output_mode");
  const NDArray& queries = node[0];
  const Device& device = queries.device();
  AttentionOptions options = {.head_axis = queries.shape().rank() == 4};
  if (node.attributes.contains("scale")) options.scale = node.Get("scale", 1.0);
  NDArray keys = node[1];
  NDArray values = node[2];
  if (!options.head_axis) {
    options.heads = node.Get("q_num_heads", 1);
    options.key_heads = node.Get("kv_num_heads", 1);
    keys = OnnxSplitHeads(keys, node.Get("kv_num_heads", 1));
    values = OnnxSplitHeads(values, keys.shape()[1]);
  }
  const bool cached = node.HasInput(4);
  if (cached) {
    keys = Concat({node[4], keys}, 2);
    values = Concat({node[5], values}, 2);
  }
  node.later_outputs = {keys, values};

  const int64_t length = keys.shape()[2];
  if (node.HasInput(3)) {
    (node[3].dtype() == DType::kBool ? options.mask : options.bias) =
        Pad(node[3], {0, length - node[3].shape().dims().back()});
  }
  if (node.HasInput(6)) options.padding = Arange(device, length) >= Unsqueeze(node[6], 1);
  options.causal = node.Get("is_causal", 0) != 0;
  if (options.causal && cached) {
    // The queries follow the cached keys, and need not be as many as the new ones.
    const Shape scores = {queries.shape()[options.head_axis ? 2 : 1], length};
    options.mask =
        Tril(options.mask.defined() ? options.mask : Full(device, scores, 1, DType::kBool),
             node[4].shape()[2]);
    options.causal = false;
  }
  return options.head_axis
             ? Attention(queries, keys, values, options)
             : Attention(queries, OnnxJoinHeads(keys), OnnxJoinHeads(values), options);
}

NDArray OnnxRotaryEmbedding(OnnxNode& node) {
  const bool head_axis = node[0].shape().rank() == 4;
  const int heads = node.Get("num_heads", 0);
  const NDArray x = head_axis ? node[0] : OnnxSplitHeads(node[0], heads);
  const int64_t width = node.Get("rotary_embedding_dim", x.shape()[3]);
  const bool interleaved = node.Get("interleaved", 0) != 0;
  const auto table = [&](size_t input) {
    return Unsqueeze(node.HasInput(3) ? Gather(node[input], 0, node[3]) : node[input], 1);
  };
  const auto half = [&](int64_t i) {
    return interleaved ? StridedSlice(x, 3, {.begin = i, .end = width, .step = 2})
                       : Slice(x, 3, i * width / 2, (i + 1) * width / 2);
  };
  const NDArray pairs =
      Stack({half(0) * table(1) - half(1) * table(2), half(0) * table(2) + half(1) * table(1)},
            interleaved ? 4 : 3);
  const NDArray y = Concat({Reshape(pairs, {x.shape()[0], x.shape()[1], x.shape()[2], width}),
                            StridedSlice(x, 3, {.begin = width})},
                           3);
  return head_axis ? y : OnnxJoinHeads(y);
}

NDArray OnnxLstm(OnnxNode& node) {
  if (node.inputs.size() > 4) throw OnnxInexpressible("an LSTM with peepholes");
  const int64_t hidden = node.Get("hidden_size", 1);
  const bool batch_first = node.Get("layout", 0) != 0;
  const NDArray x = batch_first ? Transpose(node[0], 0, 1) : node[0];
  const NDArray biases = node.HasInput(3) ? Squeeze(node[3], 0) : Zeros(x.device(), {8 * hidden});
  const std::map<std::string, NDArray> weights = {{"weight_ih_l0", Squeeze(node[1], 0)},
                                                  {"weight_hh_l0", Squeeze(node[2], 0)},
                                                  {"bias_ih_l0", Split(biases, 4 * hidden)[0]},
                                                  {"bias_hh_l0", Split(biases, 4 * hidden)[1]}};
  nn::Lstm lstm(hidden);
  lstm.Initialize(x.device());
  const std::vector<NDArray> inputs = {x};
  lstm(inputs);  // Fixes the weights' shapes.
  for (const auto& [key, parameter] : lstm.Parameters())
    parameter.value().CopyFrom(OnnxReorderGates(weights.at(key)));
  const std::vector<NDArray> outputs = lstm(inputs);
  node.later_outputs = {batch_first ? Transpose(outputs[1], 0, 1) : outputs[1]};
  return batch_first ? Unsqueeze(Transpose(outputs[0], 0, 1), 2) : Unsqueeze(outputs[0], 1);
}

}  // namespace tally::testing
