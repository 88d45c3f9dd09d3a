// The way in to the CUDA backend, with or without CUDA in the build.
#pragma once

#include <memory>
#include <string>

#include "tally/backend/backend.h"
#include "tally/profiler/history.h"

namespace tally::internal {

struct GpuCount {
  int count = 0;
  std::string why_none;
};

GpuCount CountGpus();

struct GpuSettings {
  int index = 0;
  std::string name;
  bool tf32 = false;
  History& history;  // Must outlive the backend.
};

// `settings.index` is below the count of GPUs.
std::unique_ptr<Backend> MakeGpuBackend(const GpuSettings& settings);

}  // namespace tally::internal
