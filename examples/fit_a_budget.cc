// Trains a transformer twice: as it is, and in a fraction of the memory. The weights come out
// equal.

#include <tally/tally.h>

#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "examples/run_example.h"

ABSL_FLAG(int, budget, 16, "The budget of the second run, in MiB");
ABSL_FLAG(int, steps, 5, "Training steps");

namespace {

using namespace tally;

// Returns all the weights.
std::vector<float> Train(size_t budget) {
  constexpr int64_t kWords = 64;
  Runtime runtime({.memory_budget = budget});
  const Device device = ChosenDevice(runtime);
  nn::Sequential net("net");
  net.Add(nn::Embedding(kWords, 64));
  for (int layer = 0; layer < 4; ++layer)
    net.Add(nn::TransformerLayer(64, 4, {.feedforward = 256}));
  net.Add(nn::Dense(kWords));
  net.Initialize(device);
  nn::AdamW optimizer(net.Parameters());

  const auto step = Capture(
      [&](const NDArray& words) {
        const Record record;
        const NDArray loss = CrossEntropy(Reshape(net(words), {-1, kWords}), Reshape(words, {-1}));
        loss.Backward();
        optimizer.Step();
        return loss;
      },
      {.fit = true});
  double loss = 0;
  for (int left = Positive(FLAGS_steps); left > 0; --left) {
    loss = step(RandomInt(device, {64, 96}, 0, kWords)).Item<double>();
  }

  absl::PrintF("%-14s peak %5.1f MiB, last loss %.7f\n",
               budget == 0 ? "No budget:" : "With a budget:",
               static_cast<double>(device.memory().peak_bytes) / (1 << 20), loss);
  for (const std::string& line : std::vector<std::string>(absl::StrSplit(step.GraphText(), '\n'))) {
    if (line.starts_with('#')) absl::PrintF("  %s\n", line);
  }
  std::vector<float> weights;
  for (const auto& [key, parameter] : net.Parameters()) {
    for (const float value : parameter.value().ToVector<float>()) weights.push_back(value);
  }
  return weights;
}

void Compare() {
  const size_t budget = static_cast<size_t>(Positive(FLAGS_budget)) << 20;
  const std::vector<float> plain = Train(0);
  const bool equal = Train(budget) == plain;
  absl::PrintF("The %d weights %s.\n", plain.size(), equal ? "are equal to the bit" : "differ");
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains a transformer in a fraction of the memory", Compare);
}
