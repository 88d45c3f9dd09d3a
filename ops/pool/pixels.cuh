// For kernels in which a thread takes one element of a result that has channels last.
#pragma once

#include <cstdint>

#include "tally/backend/cuda/threads.cuh"

namespace tally::internal {

struct PixelPlace {
  __device__ PixelPlace(int64_t offset, int64_t height, int64_t width, int64_t channels)
      : channel(offset % channels),
        x(offset / channels % width),
        y(offset / channels / width % height),
        image(offset / channels / width / height) {}

  int64_t channel;
  int64_t x;
  int64_t y;
  int64_t image;
};

template <typename Kernel, typename... Arguments>
void LaunchForEachResult(const CudaCall& call, Kernel kernel, const Arguments&... arguments) {
  const int64_t size = call.outputs[0].size();
  if (size > 0) LaunchKernel(call, kernel, BlocksFor(size), kBlockThreads, arguments...);
}

}  // namespace tally::internal
