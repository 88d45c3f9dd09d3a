#include "tally/backend/gpu.h"

#ifndef TALLY_WITH_CUDA

namespace tally::internal {

GpuCount CountGpus() { return {.why_none = "Tally was built without the CUDA Toolkit"}; }

std::unique_ptr<Backend> MakeGpuBackend(const GpuSettings& /*settings*/) { return nullptr; }

}  // namespace tally::internal

#endif
