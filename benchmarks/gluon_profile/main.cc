// Runs the two workloads whose memory profiles MXNet published, and compares the profiles.
//
//   gluon_profile [--device DEVICE] [--tables NAME,...] [OUTPUT_DIRECTORY [PUBLISHED_DIRECTORY]]
//
// Exits with 1 on a mismatch or an unknown flag, and with 2 on any other failure.

#include <exception>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "benchmarks/gluon_profile/compare.h"
#include "examples/choose_device.h"
#include "tally/tally.h"

ABSL_FLAG(std::string, device, "cpu", kDeviceHelp);
ABSL_FLAG(std::vector<std::string>, tables, std::vector<std::string>({"gluon", "tensordot"}),
          "The published tables to compare with");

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

Workload FindWorkload(const std::string& name) {
  if (name == "gluon") return {name, RunGluonNet, Mode::kCaptured};
  if (name == "tensordot") return {name, RunTensordot, Mode::kEager};
  throw InvalidArgument("the tables are gluon and tensordot, not \"" + name + '"');
}

Device RunOnChosenDevice(Runtime& runtime, const Workload& workload, Mode mode) {
  const Device device = ChooseDevice(runtime, absl::GetFlag(FLAGS_device));
  workload.run(device, mode);
  runtime.WaitAll();
  return device;
}

bool MatchesPublished(const Workload& workload, const std::vector<Row>& published,
                      const std::filesystem::path& csv) {
  Runtime runtime(RuntimeOptions::GluonReference());
  const Device device = RunOnChosenDevice(runtime, workload, workload.published_mode);
  runtime.profiler().WriteGluonCsv(device, csv);
  absl::PrintF("== %s under GluonReference(), written to %s\n", workload.name, csv.string());
  return Compare(published, ReadProfile(csv), device != runtime.cpu());
}

void ShowDefaults(const Workload& workload, Mode mode, const std::vector<Row>& published) {
  Runtime runtime;
  const Device device = RunOnChosenDevice(runtime, workload, mode);
  const bool on_gpu = device != runtime.cpu();
  int64_t published_bytes = 0;
  for (const Row& row : published) {
    if (Excuse(row, on_gpu).empty()) published_bytes += static_cast<int64_t>(row.actual);
  }
  const MemoryStats memory = device.memory();
  absl::PrintF("\n== %s under Tally's defaults, %s\n%s", workload.name,
               mode == Mode::kEager ? "eager" : "captured", runtime.profiler().Table(device));
  absl::PrintF("%d bytes live at the peak; the pool held %d, which saves %d of the published %d\n",
               memory.peak_bytes, memory.peak_reserved_bytes,
               published_bytes - static_cast<int64_t>(memory.peak_reserved_bytes), published_bytes);
}

bool RunAll(const std::filesystem::path& output, const std::filesystem::path& published_in) {
  const std::vector<std::string> tables = absl::GetFlag(FLAGS_tables);
  if (tables.empty()) throw InvalidArgument("--tables must name gluon, tensordot or both");
  bool all_match = true;
  for (const std::string& table : tables) {
    const Workload workload = FindWorkload(table);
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
  constexpr char kUsage[] =
      "usage: gluon_profile [--device DEVICE] [--tables gluon,tensordot] "
      "[OUTPUT_DIRECTORY [PUBLISHED_DIRECTORY]]\n";
  absl::SetProgramUsageMessage(kUsage);
  const std::vector<char*> words = absl::ParseCommandLine(argc, argv);
  if (words.size() > 3) {
    std::cerr << kUsage;
    return 2;
  }
  const char* output = words.size() > 1 ? words[1] : ".";
  const char* published = words.size() > 2 ? words[2] : TALLY_PUBLISHED_DIR;
  return tally::bench::RunAll(output, published) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "gluon_profile: " << error.what() << '\n';
  return 2;
}
