// Doubles the batch until memory runs out, then goes back to the last size and trains on.

#include "absl/strings/str_format.h"
#include "examples/run_example.h"

namespace {

using namespace tally;

void TrainAtTheLimit() {
  Runtime runtime({.memory_budget = 16 << 20});
  const Device device = ChosenDevice(runtime);
  nn::Sequential net("mlp");
  net.Add(nn::Dense(256, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dense(8));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters(), {.learning_rate = 0.01});

  int64_t batch = 256;
  bool growing = true;
  for (int step = 1; step <= 12;) {
    try {
      const NDArray x = RandomNormal(device, {batch, 8}, 0, 1, "x");
      const Record record;
      const NDArray loss = CrossEntropy(net(x), ArgMax(x, 1));
      loss.Backward();
      optimizer.Step();
      absl::PrintF("step %2d  batch %5d  loss %.3f\n", step++, batch, loss.Item<float>());
      if (growing) batch *= 2;
    } catch (const OutOfMemory& error) {
      // The weights and the optimizer are as the last whole step left them.
      if (batch == 1) throw;
      absl::PrintF("\nbatch %d: %s\n\n", batch, error.what());
      batch /= 2;
      growing = false;
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "survives running out of memory", TrainAtTheLimit);
}
