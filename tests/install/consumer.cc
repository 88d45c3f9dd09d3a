// Trains and profiles a net, from outside Tally's build.

#include <tally/tally.h>

#include <cstdlib>
#include <iostream>
#include <string>

int main() {
  tally::Runtime runtime;
  const tally::Device cpu = runtime.cpu();
  const tally::NDArray inputs = tally::RandomNormal(cpu, {16, 4});
  const tally::NDArray targets = tally::Ones(cpu, {16, 1});

  tally::nn::Sequential net("mlp");
  net.Add(tally::nn::Dense(8, {.activation = tally::nn::Act::kTanh}));
  net.Add(tally::nn::Dense(1));
  net.Initialize(cpu);
  tally::nn::Sgd optimizer(net.Parameters(), {.learning_rate = 0.01});

  const auto loss = [&] { return tally::MeanSquaredError(net(inputs), targets); };
  const auto before = loss().Item<float>();
  {
    const tally::Record record;
    loss().Backward();
  }
  optimizer.Step();
  const auto after = loss().Item<float>();

  const std::string table = runtime.profiler().Table(cpu);
  std::cout << "loss " << before << " -> " << after << '\n' << table;
  return after < before && table.find("dense0") != std::string::npos ? EXIT_SUCCESS : EXIT_FAILURE;
}
