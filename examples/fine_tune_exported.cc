// Fine-tunes a language model that PyTorch has exported, within a budget, and saves its weights.
// docs/pytorch.md has the Python before and after.

#include <tally/tally.h>

#include <iostream>
#include <string>

using namespace tally;

int main(int argc, char** argv) try {
  if (argc != 5) throw InvalidArgument("give MODEL.pt2 TOKENS.npy BUDGET_MIB TUNED.safetensors");
  Runtime runtime({.memory_budget = std::stoul(argv[3]) << 20});
  const Device cpu = runtime.cpu();
  nn::ExportedModule net(argv[1]);
  net.Initialize(cpu);
  nn::AdamW optimizer(net.Parameters(), {.learning_rate = 1e-4});

  // Each token is the label of the one before it.
  const auto train = [&](const NDArray& rows) {
    const Record record;
    const NDArray logits = net(StridedSlice(rows, 1, {.end = -1}));
    const NDArray labels = Reshape(StridedSlice(rows, 1, {.begin = 1}), {-1});
    const NDArray loss = CrossEntropy(Reshape(logits, {labels.shape()[0], -1}), labels);
    loss.Backward();
    optimizer.Step();
    return loss;
  };
  const auto step = Capture(train, {.fit = true, .keep_gradients = false});

  const NDArray tokens = io::Load(cpu, argv[2]).begin()->second;  // [rows, length].
  for (const auto& [rows] : io::Batches<1>({tokens}, {.size = 8})) {
    const auto loss = step(rows).Item<float>();
    std::cout << "loss " << loss << '\n' << std::flush;
  }
  net.Save(argv[4]);
  std::cout << "peak " << (cpu.memory().peak_bytes >> 20) << " MiB\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fine_tune_exported: " << error.what() << '\n';
  return 1;
}
