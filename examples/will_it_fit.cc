// Finds the largest batch for each stage of a curriculum of ever longer sequences, by dry runs.
// They take no memory, and --device gpu needs no GPU.

#include "absl/strings/str_format.h"
#include "examples/run_example.h"

ABSL_FLAG(size_t, budget_mib, 16384, "The memory that training may use");

namespace {

using namespace tally;

// The real program, except that it reads no value.
void Train(Runtime& runtime, int64_t batch, int64_t length) {
  const Device device = ChosenDevice(runtime);
  nn::Sequential net("net");
  net.Add(nn::Dense(4096, {.activation = nn::Act::kGelu}));
  net.Add(nn::Dropout(0.1));
  net.Add(nn::Dense(1024));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters());

  // The first step makes the optimizer's state, so only the second shows the peak.
  for (int step = 0; step < 2; ++step) {
    const NDArray x = RandomNormal(device, {batch, length, 1024}, 0, 1, "sequences");
    const Record record;
    MeanSquaredError(net(x), x).Backward();
    optimizer.Step();
  }
}

void PlanCurriculum() {
  const RuntimeOptions options{.memory_budget = absl::GetFlag(FLAGS_budget_mib) << 20};
  absl::PrintF("length  largest batch\n");
  for (int64_t length = 128; length <= 8192; length *= 4) {
    const int64_t batch = LargestBatch(
        options, [&](Runtime& runtime, int64_t size) { Train(runtime, size, length); });
    absl::PrintF("%6d  %13d\n", length, batch);
  }

  Runtime dry({.dry_run = true});
  Train(dry, 64, 8192);
  absl::PrintF("\nA batch of 64 at length 8192 would need:\n%s",
               dry.profiler().Table(ChosenDevice(dry)));
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "predicts what fits in a memory budget", PlanCurriculum);
}
