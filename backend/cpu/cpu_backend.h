#pragma once

#include <memory>

#include "tally/backend/backend.h"
#include "tally/engine/executor.h"

namespace tally::internal {

// Kernels run their parallel loops on `executor`, which must outlive the backend.
std::unique_ptr<Backend> MakeCpuBackend(Executor& executor);

}  // namespace tally::internal
