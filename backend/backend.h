#pragma once

#include <cstddef>

#include "tally/backend/kernel.h"
#include "tally/storage/memory_source.h"

namespace tally::internal {

// One device's memory and kernels. All but the memory source is called from engine tasks that hold
// the variables of the memory involved, possibly on several threads at once.
class Backend : public MemorySource {
 public:
  virtual void Launch(const Kernel& kernel, const KernelArgs& args) = 0;

  // Both are done with the host's memory when they return.
  virtual void Upload(void* device, const void* host, size_t bytes) = 0;
  virtual void Download(void* host, const void* device, size_t bytes) = 0;
};

}  // namespace tally::internal
