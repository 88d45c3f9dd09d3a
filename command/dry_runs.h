#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "command/input_shapes.h"
#include "command/progress.h"
#include "command/recipes.h"
#include "tally/exported/module.h"
#include "tally/graph/capture.h"
#include "tally/ndarray/runtime.h"
#include "tally/profiler/report/profile.h"

namespace tally::command {

// What may differ from one dry run of a model to the next.
struct Step {
  int64_t batch = 0;
  const LossRecipe* loss = nullptr;
  const OptimizerRecipe* optimizer = nullptr;
  CaptureOptions capture = {};
  size_t budget = 0;
  std::string frozen = {};  // A module's path.
};

// Runs the training program of docs/command.md, each time on a new dry Runtime. Each run throws
// InvalidArgument if the model refuses its shapes.
class DryRuns {
 public:
  DryRuns(const std::filesystem::path& path, bool on_gpu, std::optional<int64_t> batch,
          std::span<const std::string> shapes);

  const InputShapes& shapes() const { return shapes_; }
  std::vector<nn::NamedParameter> Parameters() const { return net_.Parameters(); }
  std::string DeviceName();
  NDArray FirstOutput(int64_t batch);

  size_t Peak(const Step& step);

  // With a history of the last step.
  internal::Profile ProfileOf(const Step& step);

  // To the byte, with `fit`.
  size_t SmallestFittedBudget(Step step);

 private:
  struct Hooks {
    MemoryPressureHandler on_memory_pressure = nullptr;
    std::function<void(const Device&)> after_trace = nullptr;
    std::function<void(Runtime&)> before_last_step = nullptr;
    std::function<void(Runtime&)> at_end = nullptr;
  };

  size_t Train(const Step& step, const Hooks& hooks);  // Returns the peak.
  Device DeviceOf(Runtime& runtime) const { return on_gpu_ ? runtime.gpu() : runtime.cpu(); }
  std::vector<NDArray> InputsOn(const Device& device, int64_t batch) const;

  const std::filesystem::path path_;
  const bool on_gpu_;
  Progress progress_;
  int runs_ = 0;

  // These only tell the output's shape, so that finding it leaves no trace in a run's books.
  Runtime runtime_{{.threads = 1, .dry_run = true}};
  nn::ExportedModule net_;

  const InputShapes shapes_;
};

}  // namespace tally::command
