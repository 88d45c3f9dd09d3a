// Replays a step through the operator of custom_operator_cuda.cu. With --device gpu, the replays
// after the first are launches of a CUDA graph, and each still drops other columns.

#include "examples/custom_operator_cuda.h"

#include <tally/tally.h>

#include <iostream>

#include "examples/run_example.h"

namespace {

using namespace tally;

void ShowGradients() {
  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  NDArray x = Ones(device, {1, 12}, "x");
  x.AttachGrad();
  const auto step = Capture([&] {
    const Record record;
    Sum(ApplyOperator(DropColumns(), {x})[0]).Backward();
  });
  for (int i = 0; i < 4; ++i) {
    step();
    std::cout << x.grad() << '\n';
  }
  std::cout << '\n' << runtime.profiler().Table(device);
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "runs CUDA kernels of its own", ShowGradients);
}
