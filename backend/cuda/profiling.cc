#include "tally/backend/cuda/profiling.h"

#include <cuda_runtime_api.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/runtime_api.h"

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

Clock::duration Between(const Event& from, const Event& to) {
  float milliseconds = 0;
  CheckCuda(cudaEventElapsedTime(&milliseconds, from.get(), to.get()), "cudaEventElapsedTime");
  return std::chrono::duration_cast<Clock::duration>(
      std::chrono::duration<double, std::milli>(milliseconds));
}

// Null unless a tool is listening.
nvtxDomainHandle_t Domain() {
  static auto* const domain = nvtxDomainCreateA("tally");
  return domain;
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

Event KernelTimer::Mark() {
  if (spare_.empty()) spare_.push_back(NewEvent(cudaEventDefault));
  Event event = std::move(spare_.back());
  spare_.pop_back();
  RecordEvent(event, stream_.get());
  return event;
}

void KernelTimer::Time(const Label& label, std::string_view op, absl::FunctionRef<void()> enqueue) {
  Collect();
  if (pending_.empty()) {
    if (last_end_) spare_.push_back(std::move(last_end_));
    last_end_time_ = std::max(last_end_time_, Clock::now());
  }
  Event begin = Mark();
  enqueue();
  pending_.push_back({label, std::string(op), std::move(begin), Mark()});
}

void KernelTimer::Collect() {
  for (; !pending_.empty() && HasHappened(pending_.front().end); pending_.pop_front()) {
    auto& [label, op, begin, end] = pending_.front();
    const Clock::time_point begin_time =
        last_end_time_ + (last_end_ ? Between(last_end_, begin) : Clock::duration());
    last_end_time_ = begin_time + Between(begin, end);
    history_.Add(
        {.label = label, .op = op, .device = device_, .begin = begin_time, .end = last_end_time_});
    if (last_end_) spare_.push_back(std::move(last_end_));
    spare_.push_back(std::move(begin));
    last_end_ = std::move(end);
  }
}

NvtxRange::NvtxRange(const Label& label, std::string_view op) {
  if (Domain() == nullptr) return;
  const std::string text = label.Describe(op);
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = text.c_str();
  nvtxDomainRangePushEx(Domain(), &attributes);
}

NvtxRange::~NvtxRange() {
  if (Domain() != nullptr) nvtxDomainRangePop(Domain());
}

}  // namespace tally::internal
