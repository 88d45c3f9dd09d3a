// Included ahead of every .cu file, so that a C++ compiler can read the dialect of CUDA that
// Tally's kernels keep to.
#pragma once

// NOLINTBEGIN(*identifier*): the names are CUDA's.
#define __host__
#define __device__
#define __global__
#define __shared__ static thread_local
#define __launch_bounds__(...)

#include <cuda_runtime.h>
#include <math.h>  // NOLINT(modernize-deprecated-headers): CUDA has these in the global namespace.

#include <cstring>
#include <type_traits>
#include <utility>

#include "tests/cuda_sim/grid.h"

namespace tally::sim {

template <typename... Parameters>
std::function<void()> BindArguments(void* kernel, void** arguments) {
  const auto function = reinterpret_cast<void (*)(Parameters...)>(kernel);
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return std::bind_front(function, *static_cast<Parameters*>(arguments[kIndex])...);
  }(std::index_sequence_for<Parameters...>());
}

template <typename... Parameters, typename... Arguments>
cudaError_t LaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                           Arguments&&... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a launch copies bytes");
  return [&](Parameters... values) {
    size_t bytes = 0;
    ((bytes += -bytes % alignof(Parameters) + sizeof(Parameters)), ...);
    void* addresses[] = {&values..., nullptr};
    return Launch(*config, {reinterpret_cast<void*>(kernel), bytes, BindArguments<Parameters...>},
                  addresses);
  }(std::forward<Arguments>(arguments)...);
}

}  // namespace tally::sim

#define cudaLaunchKernelEx ::tally::sim::LaunchKernelEx

static const uint3& threadIdx = tally::sim::position.thread;
static const uint3& blockIdx = tally::sim::position.block;
static const dim3& blockDim = tally::sim::position.block_size;
static const dim3& gridDim = tally::sim::position.grid_size;

inline void __syncthreads(int line = __builtin_LINE()) { tally::sim::Barrier(line); }

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int lane_mask, int line = __builtin_LINE()) {
  static_assert(std::is_unsigned_v<T>, "Exchange sends other types as words");
  return static_cast<T>(tally::sim::Shuffle(mask, value, tally::sim::Lane() ^ lane_mask, line));
}

// Only one thread runs at a time.
inline void __threadfence() {}

template <typename T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
  return std::exchange(*address, *address + value);
}
// NOLINTEND(*identifier*)
