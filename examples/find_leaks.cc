// A training loop with two common leaks, and the report that finds them.

#include <vector>

#include "examples/run_example.h"

namespace {

using namespace tally;

void TrainAndLeak() {
  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  nn::Sequential net("mlp");
  net.Add(nn::Dense(128, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(4));
  net.Initialize(device);
  nn::Sgd optimizer(net.Parameters());
  const NDArray x = RandomNormal(device, {64, 4});
  const NDArray held_out = RandomNormal(device, {64, 4});

  std::vector<NDArray> losses;
  NDArray validation = Zeros(device, {}, "validation");
  LeakDetector detector(device);
  for (int step = 0; step < 100; ++step) {
    const Record record;
    const NDArray loss = MeanSquaredError(net(x), x, "loss");
    loss.Backward();
    optimizer.Step();
    losses.push_back(loss);                                   // Should keep loss.Item<float>().
    validation += MeanSquaredError(net(held_out), held_out);  // Should be in a PauseRecording.
    detector.Step();
  }
  for (const Leak& leak : detector.Leaks()) std::cout << leak << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "finds what a loop leaks", TrainAndLeak);
}
