// Trains a recurrent net on sequences of several lengths, with one captured step. Each length is
// traced once, and all share one arena. The task is to add up a sequence.

#include <tally/tally.h>

#include <cstdint>

#include "absl/strings/str_format.h"
#include "examples/run_example.h"

namespace {

using tally::NDArray;
namespace nn = tally::nn;

constexpr int64_t kBatch = 32;
constexpr int64_t kHidden = 32;
constexpr int kLongest = 12;
constexpr int kSteps = 600;

// From [batch, length] to [batch, 1].
class Adder : public nn::Block {
 public:
  Adder()
      : Block("adder"),
        input_(AddChild("input", nn::Dense(kHidden))),
        memory_(AddChild("memory", nn::Dense(kHidden, {.bias = false}))),
        output_(AddChild("output", nn::Dense(1))) {}

 private:
  NDArray Forward(const NDArray& x) override {
    NDArray state = Zeros(x.device(), {x.shape()[0], kHidden});
    for (int64_t t = 0; t < x.shape()[1]; ++t) {
      state = Tanh(input_(Slice(x, 1, t, t + 1)) + memory_(state));
    }
    return output_(state);
  }

  nn::Dense& input_;
  nn::Dense& memory_;
  nn::Dense& output_;
};

void Train() {
  tally::Runtime runtime;
  const tally::Device device = ChosenDevice(runtime);
  Adder net;
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters(), {.learning_rate = 3e-3});

  const auto step = tally::Capture([&](const NDArray& x) {
    const tally::Record record;
    const NDArray loss = MeanSquaredError(net(x), Reshape(Sum(x, 1), {kBatch, 1}));
    loss.Backward();
    optimizer.Step();
    return loss;
  });

  for (int i = 1; i <= kSteps; ++i) {
    const int64_t length = 1 + i % kLongest;
    const NDArray loss = step(RandomUniform(device, {kBatch, length}, -0.5, 0.5));
    if (length == kLongest && i % (10 * kLongest) < kLongest) {
      absl::PrintF("step %3d  loss %.4f\n", i, loss.Item<float>());
    }
  }

  const tally::CaptureStats cache = step.stats();
  absl::PrintF("\n%d graphs, %d hits, %d misses\n\n%s", cache.entries, cache.hits, cache.misses,
               runtime.profiler().Table(device));
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains a recurrent net on sequences of several lengths", Train);
}
