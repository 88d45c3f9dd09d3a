#pragma once

#include <memory>

#include "tally/backend/backend.h"
#include "tally/engine/executor.h"
#include "tally/profiler/history.h"

namespace tally::internal {

// Kernels run their parallel loops on `executor`. Both arguments must outlive the backend.
std::unique_ptr<Backend> MakeCpuBackend(Executor& executor, History& history);

}  // namespace tally::internal
