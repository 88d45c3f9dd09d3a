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

// Makes a device this thread's current one while it lives, so that the user's CUDA code keeps its.
class CurrentDevice {
 public:
  [[nodiscard]] explicit CurrentDevice(int index);
  ~CurrentDevice();
  CurrentDevice(const CurrentDevice&) = delete;
  CurrentDevice& operator=(const CurrentDevice&) = delete;

 private:
  int index_;
  int previous_ = 0;
};

}  // namespace tally::internal
