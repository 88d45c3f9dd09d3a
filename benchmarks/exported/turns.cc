#include "benchmarks/exported/turns.h"

#include <tally/tally.h>

#include <functional>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/strings/str_format.h"
#include "benchmarks/tally_bench/timing.h"
#include "examples/gpt2.h"

ABSL_FLAG(int, threads, 2, "Of a task");
ABSL_FLAG(double, seconds, 0.4, "Of a turn, except that one of `tuning` is one step");
ABSL_FLAG(int, budget, 0,
          "In MiB. With one, `tuning` has bfloat16 moments, fits and keeps no gradients.");
ABSL_FLAG(bool, explain, false, "Prints the graph of an exported model at the end");

namespace tally::bench {
namespace {

using Path = std::filesystem::path;

bool AwaitTurn() {
  std::string line;
  return static_cast<bool>(std::getline(std::cin, line));
}

void EndTurn(const Device& cpu, const Timing& timing, std::string_view key, const NDArray& value) {
  std::cout
      << absl::StrFormat(
             R"({"median_us":%.1f,"min_us":%.1f,"peak_rss_mib":%.1f,"peak_mib":%.1f,"%s":%g})",
             timing.median_us, timing.min_us, timing.peak_rss_mib,
             static_cast<double>(cpu.memory().peak_bytes) / (1 << 20), key, value.Item<double>())
      << '\n'
      << std::flush;
}

// The difference is a share of the largest expected value.
void TimeAnswers(Runtime& runtime, const std::function<NDArray()>& answer,
                 const NDArray& expected) {
  while (AwaitTurn()) {
    const Timing timing = Time(
        [&] {
          const NDArray y = answer();
          runtime.WaitAll();
        },
        absl::GetFlag(FLAGS_seconds));
    EndTurn(runtime.cpu(), timing, "difference",
            Max(Abs(answer() - expected)) / Max(Abs(expected)));
  }
}

void Infer(Runtime& runtime, Path path) {
  nn::ExportedModule net(path.replace_extension("pt2"));
  net.Freeze();
  net.Initialize(runtime.cpu());
  const auto arrays = io::Load(runtime.cpu(), path.replace_extension("inputs"));
  std::vector<NDArray> inputs;
  for (const nn::ExportedInput& input : net.inputs()) inputs.push_back(arrays.at(input.name));
  const auto predict = Capture([&](std::span<const NDArray> all) { return net(all); });
  TimeAnswers(runtime, [&] { return predict(inputs).front(); }, arrays.at("y"));
  if (absl::GetFlag(FLAGS_explain)) std::cout << predict.GraphText();
}

// It is eager, because the cache has another length for each token of a text.
void GenerateToken(Runtime& runtime, const Path& folder) {
  gpt2::Model net;
  net.Freeze();
  net.Initialize(runtime.cpu());
  net.LoadPublished(folder / "distilgpt2/model.safetensors");
  const auto arrays = io::Load(runtime.cpu(), folder / "token.inputs");
  const NDArray& tokens = arrays.at("tokens");
  const NDArray cache = gpt2::EmptyCache(runtime.cpu(), tokens.shape()[1]);
  net({Slice(tokens, 1, 0, -1), Slice(cache, 1, 0, -1)});
  const NDArray last = StridedSlice(tokens, 1, {.begin = -1});
  TimeAnswers(runtime, [&] { return net({last, cache}).front(); }, arrays.at("y"));
}

void Tune(Runtime& runtime, const Path& folder) {
  const bool lean = absl::GetFlag(FLAGS_budget) > 0;
  gpt2::Model net;
  net.Initialize(runtime.cpu());
  net.LoadPublished(folder / "distilgpt2/model.safetensors");
  nn::AdamW optimizer(net.Parameters(), {.learning_rate = 5e-5,
                                         .state_type = lean ? DType::kBFloat16 : DType::kFloat32});
  const auto step =
      Capture([&](const NDArray& batch) { return gpt2::Train(net, optimizer, batch); },
              {.fit = lean, .keep_gradients = !lean});
  const NDArray batches = io::Load(runtime.cpu(), folder / "tuning.inputs").at("batches");
  for (int64_t next = 0; AwaitTurn(); next = (next + 1) % batches.shape()[0]) {
    NDArray loss;
    const Timing timing = TimeOnce([&] {
      loss = step(Squeeze(Slice(batches, 0, next, next + 1), 0));
      runtime.WaitAll();
    });
    EndTurn(runtime.cpu(), timing, "loss", loss);
  }
}

}  // namespace

void TakeTurns(const Path& folder, std::string_view task) {
  Runtime runtime({.threads = absl::GetFlag(FLAGS_threads),
                   .memory_budget = static_cast<size_t>(absl::GetFlag(FLAGS_budget)) << 20});
  if (task == "token") {
    GenerateToken(runtime, folder);
  } else if (task == "tuning") {
    Tune(runtime, folder);
  } else {
    Infer(runtime, folder / task);
  }
}

}  // namespace tally::bench
