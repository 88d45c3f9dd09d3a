// Loads distilgpt2 from its published file, generates with cached keys, and fine-tunes it with
// LoRA within a budget. docs/fine-tuning.md says where to get the file.

#include <tally/tally.h>

#include <iostream>
#include <span>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/run_example.h"

ABSL_FLAG(std::string, model, "model.safetensors", "The published weights");
ABSL_FLAG(int, budget, 360, "In MiB. The weights take 313.");
ABSL_FLAG(int, steps, 16, "Fine-tuning steps");

namespace {

using namespace tally;
using Tokens = std::vector<int64_t>;

constexpr int64_t kWords = 50257, kWidth = 768, kLayers = 6, kRank = 8;

NDArray Columns(const NDArray& x, int64_t part, int64_t parts = 1) {
  return Slice(x, -1, part * kWidth, (part + parts) * kWidth);
}

class Layer : public nn::Block {
 public:
  Layer() : Block("layer") {}

  // A change of low rank to the projection, which starts as none.
  void AddLora() {
    lora_ = &AddChild("lora", nn::Sequential("lora"));
    lora_->Add(nn::Dense(kRank, {.bias = false}));
    lora_->Add(nn::Dense(3 * kWidth, {.bias = false, .weight_initializer = nn::Constant(0)}));
    lora_->Unfreeze();
  }

 private:
  // Takes x and, to generate, the keys and values so far, with room at their end for those of x.
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override {
    NDArray x = inputs[0];
    const NDArray normal = norm1_(x);
    const NDArray packed =
        lora_ != nullptr ? project_(normal) + (*lora_)(normal) : project_(normal);
    const NDArray seen = inputs.size() > 1 ? inputs[1] : Columns(packed, 1, 2);
    if (inputs.size() > 1) {
      StridedSlice(seen, 1, {.begin = -x.shape()[1]}).CopyFrom(Columns(packed, 1, 2));
    }
    x = x + join_(Attention(Columns(packed, 0), Columns(seen, 0), Columns(seen, 1),
                            {.heads = 12, .causal = true, .align_end = true}));
    return {x + narrow_(widen_(norm2_(x)))};
  }

  Block& norm1_ = AddChild("ln_1", nn::LayerNorm());
  Block& project_ = AddChild("attn.c_attn", nn::Dense(3 * kWidth));
  Block& join_ = AddChild("attn.c_proj", nn::Dense(kWidth));
  Block& norm2_ = AddChild("ln_2", nn::LayerNorm());
  Block& widen_ = AddChild("mlp.c_fc", nn::Dense(4 * kWidth, {.activation = nn::Act::kGeluTanh}));
  Block& narrow_ = AddChild("mlp.c_proj", nn::Dense(kWidth));
  nn::Sequential* lora_ = nullptr;
};

class Gpt2 : public nn::Block {
 public:
  Gpt2() : Block("gpt2") {
    for (int i = 0; i < kLayers; ++i)
      layers.push_back(&AddChild("h." + std::to_string(i), Layer()));
  }

  std::vector<Layer*> layers;

 private:
  // Takes tokens and, to generate, a cache of [layers, length so far, keys and values].
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override {
    const int64_t end = inputs.back().shape()[1];
    NDArray x =
        words_(inputs[0]) + Slice(places_.weight().value(), 0, end - inputs[0].shape()[1], end);
    for (int64_t i = 0; Layer * layer : layers) {
      x = inputs.size() > 1 ? (*layer)({x, Slice(inputs[1], 0, i, i + 1)})[0] : (*layer)(x);
      ++i;
    }
    return {Linear(norm_(x), words_.weight().value())};
  }

  nn::Embedding& words_ = AddChild("wte", nn::Embedding(kWords, kWidth));
  nn::Embedding& places_ = AddChild("wpe", nn::Embedding(1024, kWidth));
  Block& norm_ = AddChild("ln_f", nn::LayerNorm());
};

// Prints the likeliest tokens after the prompt, and then goes on greedily.
void Generate(Gpt2& net, const Device& device, Tokens tokens, int64_t length) {
  const NDArray cache = Zeros(device, {kLayers, length, 2 * kWidth});
  NDArray next = FromVector(device, tokens, {1, std::ssize(tokens)});
  for (const int64_t prompt = std::ssize(tokens); std::ssize(tokens) < length;) {
    const NDArray logits = net({next, Slice(cache, 1, 0, std::ssize(tokens))})[0];
    const auto [best, words] = TopK(StridedSlice(logits, 1, {.begin = -1}), 3);
    if (std::ssize(tokens) == prompt) std::cout << "best logits " << Squeeze(best, 0) << '\n';
    next = Slice(Squeeze(words, 0), 1, 0, 1);
    tokens.push_back(next.Item<int64_t>());
  }
  absl::PrintF("tokens %s\n", absl::StrJoin(tokens, " "));
}

void Run() {
  Runtime runtime({.memory_budget = static_cast<size_t>(Positive(FLAGS_budget)) << 20});
  const Device device = ChosenDevice(runtime);
  Gpt2 net;
  net.Freeze();
  net.Initialize(device);
  const auto rename = [](const std::string& key) {
    return key.ends_with(".attn.bias") ? "" : key.substr(key.find('.') + 1);  // Less the prefix.
  };
  net.Load(absl::GetFlag(FLAGS_model),
           {.rename = rename, .transpose = [](const auto& key) { return key.starts_with("h."); }});
  // "Tally is a small library that knows who owns every byte."
  const Tokens text = {51, 453, 318, 257, 1402, 5888, 326, 4206, 508, 12216, 790, 18022, 13};
  const Tokens prompt(text.begin(), text.begin() + 4);
  Generate(net, device, prompt, std::ssize(text));

  for (Layer* layer : net.layers) layer->AddLora();
  net.Initialize(device);
  nn::AdamW optimizer(net.Parameters(), {.learning_rate = 1e-2});
  const auto train = [&](const NDArray& batch) {
    const Record record;
    const NDArray logits = Reshape(net(Slice(batch, 1, 0, -1)), {-1, kWords});
    const NDArray loss = CrossEntropy(logits, Reshape(StridedSlice(batch, 1, {1}), {-1}));
    loss.Backward();
    optimizer.Step();
    return loss;
  };
  const auto step = Capture(train, {.fit = true});
  const NDArray batch = BroadcastTo(FromVector(device, text, {std::ssize(text)}), {16, -1});
  for (int i = 1; i <= Positive(FLAGS_steps); ++i) {
    absl::PrintF("step %2d  loss %.3f\n", i, step(batch).Item<double>());
  }
  Generate(net, device, prompt, std::ssize(text));
  absl::PrintF("peak %d MiB\n", device.memory().peak_bytes >> 20);
}

}  // namespace

int main(int argc, char** argv) { return RunExample(argc, argv, "runs and tunes distilgpt2", Run); }
