#pragma once

#include "tally/backend/cpu/parallel.h"
#include "tally/backend/kernel.h"

namespace tally::internal {

// What a CPU kernel is given.
struct CpuCall : KernelArgs {
  Parallel parallel;
};

}  // namespace tally::internal
