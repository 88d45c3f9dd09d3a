// mpirun -n 2 two_ranks
//
// The throughput of resnet8 on all ranks, with one thread each, as a multiple of rank 0's alone.

#include <tally/distributed/data_parallel.h>
#include <tally/tally.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <iostream>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/tally_bench/nets.h"

namespace tally::bench {
namespace {

constexpr int kRounds = 15;
constexpr int64_t kBatch = 64;
constexpr int64_t kRows = 10 * kBatch;

struct Trainer {
  Trainer() { net.Initialize(runtime.cpu()); }

  io::Batches<2> Batches(int64_t size) const { return {images, labels, {.size = size}}; }

  double SecondsFor(const auto& batches) {
    const auto begin = std::chrono::steady_clock::now();
    for (const auto& [x, y] : batches) step(x, y);
    runtime.WaitAll();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - begin).count();
  }

  Runtime runtime{{.threads = 1}};
  const NDArray images = RandomNormal(runtime.cpu(), {kRows, 3, 32, 32});
  const NDArray labels = RandomInt(runtime.cpu(), {kRows}, 0, 10);
  nn::Sequential net = ResNet8({});
  nn::Sgd sgd{net.Parameters(), {.learning_rate = 0.01, .momentum = 0.9}};
  const std::function<void(const NDArray&, const NDArray&)> step =
      Capture([this](const NDArray& x, const NDArray& y) {
        const Record record;
        CrossEntropy(net(x), y).Backward();
        sgd.Step();
      });
};

void Race() {
  DataParallel parallel;
  Trainer alone;
  Trainer together;
  parallel.Replicate(together.net);

  for (const int64_t batch : {kBatch, kBatch * parallel.size()}) {
    std::vector<double> ratios;
    for (int round = 0; round <= kRounds; ++round) {
      const double one = parallel.rank() == 0 ? alone.SecondsFor(alone.Batches(kBatch)) : 0;
      const double all = together.SecondsFor(parallel.Shard(together.Batches(batch)));
      if (round > 0) ratios.push_back(one / all);  // The first round traces.
    }
    if (parallel.rank() != 0) continue;
    std::ranges::sort(ratios);
    absl::PrintF(
        "%d ranks with batches of %d in all: %.2f times one with %d (quartiles %.2f, %.2f)\n",
        parallel.size(), batch, ratios[kRounds / 2], kBatch, ratios[kRounds / 4],
        ratios[kRounds * 3 / 4]);
  }
}

}  // namespace
}  // namespace tally::bench

int main() try { tally::bench::Race(); } catch (const tally::Error& error) {
  std::cerr << "two_ranks: " << error.what() << '\n';
  return 1;
}
