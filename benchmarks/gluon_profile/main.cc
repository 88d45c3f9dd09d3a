// Runs the two workloads whose memory profiles MXNet published, and compares the profiles.
//
//   gluon_profile [OUTPUT_DIRECTORY [PUBLISHED_DIRECTORY]]
//
// Exits with 1 on a mismatch, and with 2 on any other failure.

#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "benchmarks/gluon_profile/compare.h"
#include "tally/tally.h"

namespace tally::bench {
namespace {

enum class Mode { kEager, kCaptured };

void RunGluonNet(const Device& device, Mode mode) {
  nn::Sequential net("hybridsequential");
  net.Add(nn::Dense(128, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dropout(0.5));
  net.Add(nn::Dense(64, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dense(32));
  net.Add(nn::Activation(nn::Act::kRelu));
  net.Initialize(device);
  if (mode == Mode::kCaptured) net.Hybridize();

  const NDArray x = Zeros(device, {16, 10});
  const Record record;
  net(x).Backward();
}

void RunTensordot(const Device& device, Mode mode) {
  const auto uniform = [&](const Shape& shape) {
    const ProfilerScope scope("init");
    return RandomUniform(device, shape);
  };
  const NDArray a_values = uniform({1024, 2048});
  const NDArray b_values = uniform({2048, 4096});

  const ProfilerScope scope("tensordot");
  const auto argument = [&](const NDArray& values, const Name& name) {
    NDArray array = Zeros(device, values.shape(), name);
    array.CopyFrom(values);
    array.AttachGrad();
    return array;
  };
  const NDArray a = argument(a_values, "A");
  const NDArray b = argument(b_values, "B");
  const auto dot = [&] { return MatMul(a, b, "dot"); };
  const Record record;
  (mode == Mode::kCaptured ? Capture(dot)() : dot()).Backward();
}

struct Workload {
  std::string name;
  void (*run)(const Device&, Mode);
  Mode published_mode;
};

bool MatchesPublished(const Workload& workload, const std::vector<Row>& published,
                      const std::filesystem::path& csv) {
  Runtime runtime(RuntimeOptions::GluonReference());
  workload.run(runtime.cpu(), workload.published_mode);
  runtime.WaitAll();
  runtime.profiler().WriteGluonCsv(runtime.cpu(), csv);
  absl::PrintF("== %s under GluonReference(), written to %s\n", workload.name, csv.string());
  return Compare(published, ReadProfile(csv));
}

void ShowDefaults(const Workload& workload, Mode mode, const std::vector<Row>& published) {
  int64_t published_bytes = 0;
  for (const Row& row : published) {
    if (Excuse(row).empty()) published_bytes += static_cast<int64_t>(row.actual);
  }
  Runtime runtime;
  workload.run(runtime.cpu(), mode);
  runtime.WaitAll();
  const MemoryStats memory = runtime.cpu().memory();
  absl::PrintF("\n== %s under Tally's defaults, %s\n%s", workload.name,
               mode == Mode::kEager ? "eager" : "captured",
               runtime.profiler().Table(runtime.cpu()));
  absl::PrintF("%d bytes live at the peak; the pool held %d, which saves %d of the published %d\n",
               memory.peak_bytes, memory.peak_reserved_bytes,
               published_bytes - static_cast<int64_t>(memory.peak_reserved_bytes), published_bytes);
}

bool RunAll(const std::filesystem::path& output, const std::filesystem::path& published_in) {
  bool all_match = true;
  for (const Workload& workload : {Workload{"gluon", RunGluonNet, Mode::kCaptured},
                                   Workload{"tensordot", RunTensordot, Mode::kEager}}) {
    const std::vector<Row> published = ReadProfile(published_in / (workload.name + "_sample.csv"));
    all_match &= MatchesPublished(workload, published, output / (workload.name + "_profile.csv"));
    ShowDefaults(workload, Mode::kEager, published);
    ShowDefaults(workload, Mode::kCaptured, published);
    absl::PrintF("\n");
  }
  return all_match;
}

}  // namespace
}  // namespace tally::bench

int main(int argc, char** argv) try {
  if (argc > 3 || (argc > 1 && argv[1][0] == '-')) {
    std::cerr << "usage: gluon_profile [OUTPUT_DIRECTORY [PUBLISHED_DIRECTORY]]\n";
    return 2;
  }
  return tally::bench::RunAll(argc > 1 ? argv[1] : ".", argc > 2 ? argv[2] : TALLY_PUBLISHED_DIR)
             ? 0
             : 1;
} catch (const std::exception& error) {
  std::cerr << "gluon_profile: " << error.what() << '\n';
  return 2;
}
