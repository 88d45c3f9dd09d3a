// Measures what x * 2 + y * 3 + z needs beside its operands, eager and captured.

#include "examples/run_example.h"

namespace {

using namespace tally;

NDArray Blend(const NDArray& x, const NDArray& y, const NDArray& z) { return x * 2 + y * 3 + z; }

void MeasureBlend() {
  constexpr size_t kArrayBytes = 4 << 20;
  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  const NDArray x = Ones(device, {1024, 1024});
  const NDArray y = Ones(device, {1024, 1024});
  const NDArray z = Ones(device, {1024, 1024});

  const auto measure = [&](const char* mode, const auto& blend) {
    const MemoryScope outer(device);
    {
      const MemoryScope scope(device);
      const NDArray result = blend(x, y, z);
      std::cout << mode << ": " << scope.peak_bytes() / kArrayBytes << " at the peak\n";
      for (const Allocation& row : scope.Escaped()) std::cout << "  still live: " << row << '\n';
    }
    checks::RequireNothingEscapes(outer);
  };
  measure("eager", Blend);
  measure("captured", Capture(Blend));
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "counts an expression's temporary arrays", MeasureBlend);
}
