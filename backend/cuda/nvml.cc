#include "tally/backend/cuda/nvml.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <vector>

#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/status.h"

namespace tally::internal {
namespace {

// The toolkit does not always install nvml.h, so the little that is needed is declared here.
struct NvmlProcess {
  unsigned pid;
  uint64_t used_bytes;  // All ones where it is not known.
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr int kNvmlSuccess = 0;
constexpr unsigned kMostProcesses = 1024;

std::vector<NvmlProcess> ProcessesOn(const char* bus_id) {
  const Library nvml("libnvidia-ml.so.1");
  const auto start = nvml.Find<int()>("nvmlInit_v2");
  const auto stop = nvml.Find<int()>("nvmlShutdown");
  const auto find = nvml.Find<int(const char*, void**)>("nvmlDeviceGetHandleByPciBusId_v2");
  const auto list =
      nvml.Find<int(void*, unsigned*, NvmlProcess*)>("nvmlDeviceGetComputeRunningProcesses_v3");
  if (start() != kNvmlSuccess) return {};
  void* device = nullptr;
  unsigned count = kMostProcesses;
  std::vector<NvmlProcess> processes(count);
  const bool listed = find(bus_id, &device) == kNvmlSuccess &&
                      list(device, &count, processes.data()) == kNvmlSuccess;
  stop();
  processes.resize(listed ? count : 0);
  return processes;
}

}  // namespace

std::optional<size_t> ProcessBytesOnGpu(int index) {
  // NVML numbers devices differently from CUDA.
  std::array<char, 32> bus_id{};
  CheckCuda(cudaDeviceGetPCIBusId(bus_id.data(), bus_id.size(), index), "cudaDeviceGetPCIBusId");
  try {
    for (const NvmlProcess& process : ProcessesOn(bus_id.data())) {
      if (process.pid == static_cast<unsigned>(getpid()) && process.used_bytes != UINT64_MAX) {
        return process.used_bytes;
      }
    }
  } catch (const Error&) {
    return std::nullopt;  // There is no NVML.
  }
  return std::nullopt;
}

}  // namespace tally::internal
