// Fashion-MNIST, for the examples that train on it.
#pragma once

#include <tally/tally.h>

#include <filesystem>
#include <string>

#include "absl/flags/flag.h"

// Each example is one source file, so this is defined once.
// NOLINTNEXTLINE(misc-definitions-in-headers)
ABSL_FLAG(std::string, data, "/usr/share/datasets/fashion-mnist", "The folder of the IDX files");

struct LabelledImages {
  tally::NDArray images;  // uint8 [count, 28, 28].
  tally::NDArray labels;  // uint8 [count].
};

// `set` is "train" or "t10k".
inline LabelledImages LoadFashionMnist(const tally::Device& device, const std::string& set) {
  const std::filesystem::path folder = absl::GetFlag(FLAGS_data);
  const tally::ProfilerScope scope("data");
  return {tally::io::Load(device, folder / (set + "-images-idx3-ubyte.gz")).at("0"),
          tally::io::Load(device, folder / (set + "-labels-idx1-ubyte.gz")).at("0")};
}
