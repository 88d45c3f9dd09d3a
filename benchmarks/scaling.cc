// How time and memory grow with the length of a program.

#include <tally/tally.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "benchmark/benchmark.h"

namespace tally {
namespace {

constexpr int64_t kBatch = 4;
constexpr int64_t kWidth = 8;

using Step = std::function<std::vector<NDArray>()>;

// No value outlives the next.
Step Chain(const Device& device, int64_t length) {
  return [length, x = RandomNormal(device, {kBatch, kWidth})] {
    NDArray y = x;
    for (int64_t i = 0; i < length; ++i) y = Softmax(y, 1);
    return std::vector{y};
  };
}

// Every activation lives until the backward pass, and one update has all the parameters.
Step DeepNet(const Device& device, int64_t depth) {
  const auto net = std::make_shared<nn::Sequential>();
  for (int64_t i = 0; i < depth; ++i) {
    net->Add(nn::Dense(kWidth * (1 + i % 3), {.activation = nn::Act::kTanh}));
  }
  net->Initialize(device);
  const NDArray x = RandomNormal(device, {kBatch, kWidth});
  (*net)(x);
  return [net, x, optimizer = std::make_shared<nn::Sgd>(net->Parameters())] {
    const Record record;
    const NDArray loss = Sum((*net)(x));
    loss.Backward();
    optimizer->Step();
    return std::vector{loss.Detach()};
  };
}

// The recorded states of a recurrence that slices its input at each step.
Step States(const Device& device, int64_t steps) {
  NDArray inputs = RandomNormal(device, {steps * kBatch, kWidth});
  NDArray weight = RandomNormal(device, {kWidth, kWidth});
  inputs.AttachGrad();
  weight.AttachGrad();
  return [steps, inputs, weight] {
    const Record record;
    std::vector states = {Zeros(inputs.device(), {kBatch, kWidth})};
    for (int64_t t = 0; t < steps; ++t) {
      const NDArray input = Slice(inputs, 0, t * kBatch, (t + 1) * kBatch);
      states.push_back(Tanh(MatMul(states.back(), weight) + input));
    }
    return states;
  };
}

Step Recurrence(const Device& device, int64_t steps) {
  return [states = States(device, steps)] {
    const Record record;
    const NDArray loss = Sum(Stack(states(), 0));
    loss.Backward();
    return std::vector{loss.Detach()};
  };
}

enum class Phase : uint8_t { kEager, kFirstCall, kReplay };  // A first call traces, plans and runs.

template <Step (*kMake)(const Device&, int64_t), Phase kPhase>
void Scaling(benchmark::State& state) {
  Runtime runtime({.threads = 1});
  Step step = kMake(runtime.cpu(), state.range(0));
  if (kPhase == Phase::kReplay) step = Capture(step);
  step();
  runtime.cpu().ResetPeak();
  for ([[maybe_unused]] auto iteration : state) {
    Step timed = kPhase == Phase::kFirstCall ? Step(Capture(step)) : step;
    timed();
    runtime.WaitAll();
    state.PauseTiming();
    timed = nullptr;  // Dropping a graph is not part of making it.
    state.ResumeTiming();
  }
  state.SetComplexityN(state.range(0));
  state.counters["peak"] = {static_cast<double>(runtime.cpu().memory().peak_bytes),
                            benchmark::Counter::kDefaults, benchmark::Counter::kIs1024};
}

// Up to `kLongest`, at which a graph has about 100,000 nodes.
template <int64_t kLongest>
constexpr auto kLengths = [](auto* benchmark) {
  benchmark->Arg(kLongest / 100)->Arg(kLongest / 10)->Arg(kLongest);
  benchmark->Unit(benchmark::kMillisecond)->Complexity();
};

BENCHMARK(Scaling<Chain, Phase::kEager>)->Apply(kLengths<100'000>);
BENCHMARK(Scaling<Chain, Phase::kFirstCall>)->Apply(kLengths<100'000>);
BENCHMARK(Scaling<Chain, Phase::kReplay>)->Apply(kLengths<100'000>);
BENCHMARK(Scaling<DeepNet, Phase::kEager>)->Apply(kLengths<16'000>);
BENCHMARK(Scaling<DeepNet, Phase::kFirstCall>)->Apply(kLengths<16'000>);
BENCHMARK(Scaling<DeepNet, Phase::kReplay>)->Apply(kLengths<16'000>);
BENCHMARK(Scaling<Recurrence, Phase::kEager>)->Apply(kLengths<12'500>);
BENCHMARK(Scaling<Recurrence, Phase::kFirstCall>)->Apply(kLengths<12'500>);
BENCHMARK(Scaling<Recurrence, Phase::kReplay>)->Apply(kLengths<12'500>);
BENCHMARK(Scaling<States, Phase::kFirstCall>)->Apply(kLengths<12'500>);

}  // namespace
}  // namespace tally
