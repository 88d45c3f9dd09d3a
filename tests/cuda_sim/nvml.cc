// NVML's list of the processes on a device.

#include <unistd.h>

#include <array>
#include <cstdio>

#include "tests/cuda_sim/machine.h"

namespace tally::sim {
namespace {

constexpr int kNvmlUninitialized = 1;
constexpr int kNvmlNotFound = 6;
constexpr int kNvmlInsufficientSize = 7;
constexpr size_t kContextBytes = size_t{300} << 20;  // What the driver counts beyond allocations.

int nvml_users = 0;
std::array<int, kDevices> nvml_devices;  // Their addresses are the handles.

struct ProcessInfo {
  unsigned pid;
  unsigned long long used_bytes;
  unsigned gpu_instance;
  unsigned compute_instance;
};

int NvmlCall(std::string_view function, absl::FunctionRef<int()> body) {
  return TheMachine().Call(function, [&] {
    Require(nvml_users > 0, kNvmlUninitialized, "NVML is not initialized");
    return body();
  });
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() {
  return TheMachine().Call("nvmlInit", [] {
    ++nvml_users;
    return 0;
  });
}

int nvmlShutdown() {
  return NvmlCall(__func__, [] {
    --nvml_users;
    return 0;
  });
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, void** device) {
  return NvmlCall("nvmlDeviceGetHandleByPciBusId", [&] {
    unsigned bus = 0;
    if (std::sscanf(id, "0000:%x", &bus) != 1 || bus >= kDevices) return kNvmlNotFound;
    *device = &nvml_devices[bus];
    return 0;
  });
}

int nvmlDeviceGetComputeRunningProcesses_v3(void* device, unsigned* count, ProcessInfo* processes) {
  return NvmlCall("nvmlDeviceGetComputeRunningProcesses", [&] {
    if (std::exchange(*count, 2) < 2) return kNvmlInsufficientSize;
    const auto index = static_cast<int>(static_cast<int*>(device) - nvml_devices.data());
    const auto self = static_cast<unsigned>(getpid());
    processes[0] = {self + 1, kContextBytes / 2};  // Somebody else's.
    processes[1] = {self, kContextBytes + TheMachine().memory.allocated(index)};
    return 0;
  });
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)

}  // namespace tally::sim
