#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <string>

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/cudnn_convolution.h"
#include "tally/backend/cuda/kernel_timer.h"
#include "tally/backend/cuda/side_stream.h"
#include "tally/backend/cuda/staging.h"
#include "tally/backend/gpu.h"

namespace tally::internal {

// Kernels run on one stream, in the order of their launches, so an engine task is over once it has
// enqueued its work. Copies run on a second stream, which events tie to the first. A call waits for
// the device only to read: values, or whether indices were in range.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const GpuSettings& settings);  // With its device current.
  ~CudaBackend() override;

  size_t alignment() const override { return kGpuAlignment; }
  void* Allocate(size_t bytes) override;
  void Free(void* data, size_t bytes) noexcept override;

  void Launch(const Kernel& kernel, const KernelArgs& args) override;
  std::optional<ReplayFailure> Replay(const KernelSequence& kernels) override;
  void Upload(void* device, const void* host, size_t bytes) override;
  void Download(void* host, const void* device, size_t bytes) override;
  void Synchronize() override;
  std::optional<DriverMemory> QueryMemory() override;

 private:
  // Runs `work` with the device current. After a fatal error, it throws for good.
  void OnDevice(absl::FunctionRef<void()> work);

  // Runs `enqueue` under the lock. If it `checks` indices, waits for what it found.
  IndexFault Enqueue(bool checks, absl::FunctionRef<void(IndexFault*)> enqueue);

  // These need the lock.
  void Start(const Kernel& kernel, const KernelArgs& args, const StepValues* step_in_memory,
             IndexFault* fault, int64_t ordinal, bool timed);
  void SendSteps(const KernelSequence& kernels);

  const GpuSettings settings_;
  std::atomic<bool> lost_ = false;
  std::once_flag losing_;
  std::string why_lost_;

  // Held for every use of the streams, so that no other work enters a capture, and the kernels of
  // one call stay together.
  std::mutex mutex_;
  Stream compute_ = NewStream();
  SideStream copy_;
  DeviceBytes fault_ = NewDeviceBytes(sizeof(IndexFault));
  Staging staging_;
  Blas blas_;
  CudnnConvolution convolution_;
  KernelTimer timer_;
};

}  // namespace tally::internal
