// at_scale chain [--nodes N] [--op add_number|add_array|tanh] [--max_mib N]
// at_scale training [--steps N] [--width N] [--captured]
//
// The time and resident memory of a very long history, or of a very long run. It exits with 1 if
// the chain's peak is over --max_mib, or if training's memory is not flat.

#include <tally/tally.h>

#include <chrono>
#include <functional>
#include <iostream>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "tally/profiler/process_memory.h"

ABSL_FLAG(int, nodes, 1'000'000, "The length of the chain");
ABSL_FLAG(std::string, op, "add_number", "Its operator: add_number, add_array or tanh");
ABSL_FLAG(int, max_mib, 400, "The most resident memory that it may take");
ABSL_FLAG(int, steps, 1'000'000, "Training steps");
ABSL_FLAG(int, width, 16, "The batch and the layers; from 80 on, products go to other threads");
ABSL_FLAG(bool, captured, false, "Replays the step");

namespace tally::bench {
namespace {

using internal::ProcessMemory;

class Stopwatch {
 public:
  // The seconds since the last call.
  double Lap() {
    const Clock::time_point begin = std::exchange(last_, Clock::now());
    return std::chrono::duration<double>(last_ - begin).count();
  }

 private:
  using Clock = std::chrono::steady_clock;
  Clock::time_point last_ = Clock::now();
};

bool ChainFits() {
  Runtime runtime({.threads = 2});
  NDArray x = Ones(runtime.cpu(), {1});
  x.AttachGrad();
  const std::map<std::string, std::function<NDArray(const NDArray&)>> links = {
      {"add_number", [](const NDArray& y) { return y + 1; }},
      {"add_array", [&](const NDArray& y) { return y + x; }},
      {"tanh", [](const NDArray& y) { return Tanh(y); }}};
  const auto link = links.find(absl::GetFlag(FLAGS_op));
  if (link == links.end()) throw InvalidArgument("--op must be add_number, add_array or tanh");

  const Record record;
  Stopwatch watch;
  NDArray y = x;
  for (int left = absl::GetFlag(FLAGS_nodes); left > 0; --left) y = link->second(y);
  const double built = watch.Lap();
  y.Backward({.retain_graph = true});  // So that the whole chain is left to destroy.
  const auto gradient = x.grad().Item<double>();
  const double differentiated = watch.Lap();
  y = {};
  const double destroyed = watch.Lap();
  const int64_t peak_mib =
      static_cast<int64_t>((ProcessMemory::Measure().peak_resident + (1 << 20) - 1) >> 20);
  absl::PrintF("build %.2f s, backward %.2f s, destroy %.2f s, total %.2f s; peak %d MiB; ", built,
               differentiated, destroyed, built + differentiated + destroyed, peak_mib);
  absl::PrintF("gradient %.7g\n", gradient);
  return peak_mib > 0 && peak_mib <= absl::GetFlag(FLAGS_max_mib);
}

bool TrainingIsFlat() {
  constexpr int kCounts = 10;
  constexpr int64_t kSlackKib = 256;  // A worker's stack and heap may warm up late.
  const int64_t width = absl::GetFlag(FLAGS_width);
  Runtime runtime({.threads = 2});
  const Device cpu = runtime.cpu();
  nn::Sequential net("mlp");
  net.Add(nn::Dense(width, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dropout(0.1));
  net.Add(nn::Dense(10));
  net.Initialize(cpu);
  nn::Adam optimizer(net.Parameters());
  std::function<NDArray(const NDArray&, const NDArray&)> step = [&](const NDArray& x,
                                                                    const NDArray& labels) {
    const Record record;
    const NDArray loss = CrossEntropy(net(x), labels);
    loss.Backward();
    optimizer.Step();
    return loss;
  };
  if (absl::GetFlag(FLAGS_captured)) step = Capture(step);

  Stopwatch watch;
  int64_t first_kib = 0;
  int64_t kib = 0;
  for (int64_t count = 1, done = 0; count <= kCounts; ++count) {
    for (; done < count * absl::GetFlag(FLAGS_steps) / kCounts; ++done) {
      step(RandomNormal(cpu, {width, width}), RandomInt(cpu, {width}, 0, 10));
    }
    runtime.WaitAll();
    kib = static_cast<int64_t>(ProcessMemory::Resident() >> 10);
    if (count == 1) first_kib = kib;
    absl::PrintF("step %8d  %6d KiB resident  %5.2f s\n", done, kib, watch.Lap());
  }
  return kib > 0 && kib <= first_kib + kSlackKib;
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  const auto words = absl::ParseCommandLine(argc, argv);
  const std::string_view job = words.size() == 2 ? words[1] : "";
  if (job != "chain" && job != "training") throw tally::InvalidArgument("say chain or training");
  if (job == "chain" ? tally::bench::ChainFits() : tally::bench::TrainingIsFlat()) return 0;
  throw tally::Error("that took too much memory");
} catch (const tally::Error& error) {
  std::cerr << "at_scale: " << error.what() << '\n';
  return 1;
}
