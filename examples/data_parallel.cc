// Trains on Fashion-MNIST with several processes, and goes on from the last checkpoint:
//
//   mpirun -n 2 data_parallel --checkpoint run.safetensors

#include <tally/distributed/data_parallel.h>
#include <tally/tally.h>

#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "examples/fashion_mnist_data.h"
#include "examples/run_example.h"

ABSL_FLAG(int, epochs, 3, "Passes over the training images");
ABSL_FLAG(std::string, checkpoint, "", "A file to save each epoch to, and to resume from");

namespace {

using namespace tally;

NDArray Pixels(const NDArray& images) {
  return Cast(Reshape(images, {-1, 28 * 28}), DType::kFloat32) / 255;
}

void Train() {
  DataParallel parallel;
  Runtime runtime;
  const Device device = absl::GetFlag(FLAGS_device) == "gpu" ? runtime.gpu(parallel.local_rank())
                                                             : ChosenDevice(runtime);
  const auto [images, labels] = LoadFashionMnist(device, "train");
  const auto [test_images, test_labels] = LoadFashionMnist(device, "t10k");

  nn::Sequential net("mlp");
  net.Add(nn::Dense(256, {.activation = nn::Act::kRelu}));
  net.Add(nn::Dense(10));
  net.Initialize(device);
  nn::Adam optimizer(net.Parameters());

  int epoch = 0;
  nn::Checkpoint checkpoint(runtime);
  checkpoint.Track("net", net).Track("optimizer", optimizer).Track("epoch", epoch);
  const std::filesystem::path file = absl::GetFlag(FLAGS_checkpoint);
  if (std::filesystem::exists(file)) checkpoint.Load(file);
  parallel.Replicate(net);

  const io::Batches batches(images, labels, {.size = 256});
  while (epoch++ < Positive(FLAGS_epochs)) {
    for (const auto& [x, y] : parallel.Shard(batches)) {
      const Record record;
      CrossEntropy(net(Pixels(x)), y).Backward();
      optimizer.Step();
    }
    if (parallel.rank() != 0) continue;
    if (!file.empty()) checkpoint.Save(file);
    absl::PrintF("epoch %d on %d ranks: test accuracy %.4f\n", epoch, parallel.size(),
                 nn::Accuracy(net(Pixels(test_images)), test_labels));
  }
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains on Fashion-MNIST under mpirun", Train);
}
