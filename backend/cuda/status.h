#pragma once

#include <cuda_runtime_api.h>

#include <string_view>

#include "tally/base/error.h"

namespace tally::internal {

// An error after which the process can do nothing more on the device.
class FatalCudaError : public Error {
 public:
  using Error::Error;
};

// Throws FatalCudaError or Error unless `status` is success.
void CheckCuda(cudaError_t status, std::string_view call);

// Makes a device this thread's current one, and leaves it so. Going back to the one before would
// create a context, of some hundred MiB, on a card that the process may never use.
void UseDevice(int index);

}  // namespace tally::internal
