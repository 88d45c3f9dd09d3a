// A physics-informed net. It learns the solution of the heat equation u_t = u_xx / 10 on the unit
// square from the equation, its start u(x, 0) = sin(pi x) and its cold ends, and sees no data.

#include <tally/tally.h>

#include <numbers>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/run_example.h"

ABSL_FLAG(int, steps, 2000, "Training steps");

namespace {

using namespace tally;
using std::numbers::pi;

constexpr double kDiffusivity = 0.1;

void Solve() {
  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  nn::Sequential net("pinn");
  for (int layer = 0; layer < 3; ++layer) net.Add(nn::Dense(32, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dense(1));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters());
  const auto u = [&](const NDArray& x, const NDArray& t) { return net(Concat({x, t}, 1)); };

  const auto step = Capture([&](NDArray x, NDArray t) {
    x.AttachGrad();
    t.AttachGrad();
    const Record record;
    const std::vector<NDArray> slopes = Grad(u(x, t), {x, t});
    const NDArray curvature = Grad(slopes[0], {x})[0];
    const NDArray loss = MeanSquaredError(slopes[1], kDiffusivity * curvature) +
                         MeanSquaredError(u(x, ZerosLike(t)), Sin(pi * x)) +
                         Mean(Pow(u(Round(x), t), 2));
    loss.Backward();
    optimizer.Step();
    return loss;
  });
  const int steps = Positive(FLAGS_steps);
  const nn::Schedule schedule = nn::CosineDecay(1e-2, steps);
  const auto points = [&] { return RandomUniform(device, {256, 1}, 0, 1); };
  for (int done = 1; done <= steps; ++done) {
    optimizer.set_learning_rate(schedule(done - 1));
    const NDArray x = points();
    const NDArray loss = step(x, points());
    if (done % 250 == 0) absl::PrintF("step %4d  loss %.6f\n", done, loss.Item<double>());
  }

  const NDArray x = points();
  const NDArray t = points();
  const NDArray exact = Sin(pi * x) * Exp(-kDiffusivity * pi * pi * t);
  absl::PrintF("largest error %.4f\n", Max(Abs(u(x, t) - exact)).Item<double>());
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "solves the heat equation with a physics-informed net", Solve);
}
