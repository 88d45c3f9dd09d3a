// Loads distilgpt2 from its published file, generates with cached keys, and fine-tunes it with
// LoRA within a budget. docs/fine-tuning.md says where to get the file.

#include <tally/tally.h>

#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "examples/gpt2.h"
#include "examples/run_example.h"

ABSL_FLAG(std::string, model, "model.safetensors", "The published weights");
ABSL_FLAG(int, budget, 360, "In MiB. The weights take 313.");
ABSL_FLAG(int, steps, 16, "Fine-tuning steps");

namespace {

using namespace tally;
using Tokens = std::vector<int64_t>;

// Prints the likeliest tokens after the prompt, and then goes on greedily.
void Generate(gpt2::Model& net, const Device& device, Tokens tokens, int64_t length) {
  const NDArray cache = gpt2::EmptyCache(device, length);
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
  gpt2::Model net;
  net.Freeze();
  net.Initialize(device);
  net.LoadPublished(absl::GetFlag(FLAGS_model));
  // "Tally is a small library that knows who owns every byte."
  const Tokens text = {51, 453, 318, 257, 1402, 5888, 326, 4206, 508, 12216, 790, 18022, 13};
  const Tokens prompt(text.begin(), text.begin() + 4);
  Generate(net, device, prompt, std::ssize(text));

  for (gpt2::Layer* layer : net.layers) layer->AddLora();
  net.Initialize(device);
  nn::AdamW optimizer(net.Parameters(), {.learning_rate = 1e-2});
  const auto train = [&](const NDArray& batch) { return gpt2::Train(net, optimizer, batch); };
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
