// convolutions [--threads N]
//
// What the Winograd kernels and oneDNN gain on the layers that choose them: the direct kernels'
// time over that of the chosen kernel, as the median of rounds in which the two take turns.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "hwy/aligned_allocator.h"
#include "tally/backend/cpu/convolution/convolve.h"
#include "tally/backend/cpu/convolution/slices.h"
#include "tally/engine/executor.h"

ABSL_FLAG(int, threads, 2, "The threads that compute");

namespace tally::internal {
namespace {

struct Layer {
  const char* name;
  int64_t batch, inputs, outputs, pixels, kernel;
  int64_t stride = 1;
  int64_t groups = 1;
};

constexpr auto kLayers = std::to_array<Layer>({
    {"3 x 3, 16 channels, 32 x 32 x 32", 32, 16, 16, 32, 3},
    {"3 x 3, 64 channels, 4 x 56 x 56", 4, 64, 64, 56, 3},
    {"3 x 3, 512 channels, 4 x 7 x 7", 4, 512, 512, 7, 3},
    {"3 x 3, 13 to 19 channels, 16 x 17 x 17", 16, 13, 19, 17, 3},
    {"Depthwise 3 x 3, 32 channels, 4 x 56 x 56", 4, 32, 32, 56, 3, 1, 32},
    {"Depthwise 7 x 7, 96 channels, 2 x 14 x 14", 2, 96, 96, 14, 7, 1, 96},
    {"3 x 3 at stride 2, 64 to 128 channels, 4 x 56 x 56", 4, 64, 128, 56, 3, 2},
    {"1 x 1, 256 to 64 channels, 8 x 28 x 28", 8, 256, 64, 28, 1},
});

// Aligned, as the pool's arrays are.
struct Operand {
  explicit Operand(const TensorSpec& spec)
      : values(hwy::AllocateAligned<float>(spec.size())), view{spec, values.get()} {
    std::fill_n(values.get(), spec.size(), 0.0F);
  }

  hwy::AlignedFreeUniquePtr<float[]> values;
  TensorView view;
};

double Gain(const Layer& layer, Convolution::Pass pass, const Parallel& parallel) {
  const int64_t pixels = layer.pixels / layer.stride;
  const ConvolutionAxis axis{layer.pixels, pixels, layer.kernel, layer.stride, layer.kernel / 2, 1};
  const DType dtype = DType::kFloat32;
  const Operand x(WithChannelsLast(dtype, {layer.batch, layer.inputs, layer.pixels, layer.pixels}));
  const Operand weight(TensorSpec::RowMajor(
      dtype, {layer.outputs, layer.inputs / layer.groups, layer.kernel, layer.kernel}));
  const Operand y(WithChannelsLast(dtype, {layer.batch, layer.outputs, pixels, pixels}));
  const Convolution conv{pass, x.view, weight.view, y.view, nullptr, axis, axis, layer.groups};

  const ConvolutionAlgorithm& direct = DirectAlgorithm(conv);
  const size_t bytes = std::max(CpuWorkspaceBytes(conv), direct.workspace_bytes(conv));
  const auto workspace = hwy::AllocateAligned<std::byte>(bytes + 1);
  const auto seconds = [&](auto convolve) {
    const auto start = std::chrono::steady_clock::now();
    convolve(conv, std::span(workspace.get(), bytes), parallel);
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  };
  std::vector<double> ratios(31);
  for (double& ratio : ratios) ratio = seconds(direct.run) / seconds(ConvolveOnCpu);
  std::ranges::sort(ratios);
  return ratios[ratios.size() / 2];
}

void PrintGains(int threads) {
  using enum Convolution::Pass;
  const auto executor = MakeParallelExecutor(threads);
  const Parallel parallel(*executor);
  absl::PrintF("| Layer | Forward | Input's gradient | Weight's gradient |\n|---|--:|--:|--:|\n");
  for (const Layer& layer : kLayers) {
    absl::PrintF("| %s |", layer.name);
    for (const Convolution::Pass pass : {kForward, kInputGradient, kWeightGradient}) {
      absl::PrintF(" %.1f |", Gain(layer, pass, parallel));
    }
    absl::PrintF("\n");
  }
}

}  // namespace
}  // namespace tally::internal

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  tally::internal::PrintGains(absl::GetFlag(FLAGS_threads));
}
