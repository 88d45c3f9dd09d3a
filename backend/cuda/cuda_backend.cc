#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>
#include <string>

#include "tally/backend/backends.h"
#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/cudnn_convolution.h"
#include "tally/backend/cuda/graph_execs.h"
#include "tally/backend/cuda/profiling.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/backend/cuda/staging.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

void CopyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  CheckCuda(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
}

// Calls `copy(offset, size)` for pieces that each fit a staging block.
void InPieces(size_t bytes, absl::FunctionRef<void(size_t, size_t)> copy) {
  for (size_t offset = 0; offset < bytes; offset += Staging::kMaxBytes) {
    copy(offset, std::min(bytes - offset, Staging::kMaxBytes));
  }
}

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

}  // namespace

GpuCount CountGpus() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return {count, "CUDA finds no device"};
  cudaGetLastError();
  const bool no_driver = status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary;
  return {0, no_driver ? Message("there is no NVIDIA driver for CUDA ", CUDART_VERSION / 1000)
                       : Message("CUDA says: ", cudaGetErrorString(status))};
}

std::unique_ptr<Backend> MakeGpuBackend(const GpuSettings& settings) {
  UseDevice(settings.index);
  return std::make_unique<CudaBackend>(settings);
}

CudaBackend::CudaBackend(const GpuSettings& settings)
    : settings_(settings),
      blas_(compute_.get(), settings.tf32),
      convolution_(compute_.get(), settings.tf32),
      timer_(settings.history, settings_.name, compute_) {}

CudaBackend::~CudaBackend() {
  cudaSetDevice(settings_.index);
  // Pinned memory must not go while a copy uses it.
  cudaStreamSynchronize(copy_.get());
  cudaStreamSynchronize(compute_.get());
}

void CudaBackend::OnDevice(absl::FunctionRef<void()> work) {
  if (!lost_) {
    try {
      UseDevice(settings_.index);
      return work();
    } catch (const FatalCudaError& error) {
      std::call_once(losing_, [&] { why_lost_ = error.what(); });
      lost_ = true;
    }
  }
  Reject<Error>(settings_.name,
                " is lost, with all its arrays, until the process restarts: ", why_lost_);
}

void* CudaBackend::Allocate(size_t bytes) {
  void* data = nullptr;
  OnDevice([&] {
    const std::scoped_lock lock(mutex_);
    const cudaError_t status = cudaMalloc(&data, bytes);
    if (status != cudaErrorMemoryAllocation) return CheckCuda(status, "cudaMalloc");
    cudaGetLastError();
    data = nullptr;
  });
  return data;
}

void CudaBackend::Free(void* data, size_t /*bytes*/) noexcept {
  // The tasks that used it are over, but their kernels may not be. A fault stays with the device,
  // so the next call that can throw reports it.
  const std::scoped_lock lock(mutex_);
  cudaSetDevice(settings_.index);
  cudaStreamSynchronize(compute_.get());
  cudaFree(data);
}

void CudaBackend::Start(const Kernel& kernel, const KernelArgs& args,
                        const StepValues* step_in_memory, IndexFault* fault, int64_t ordinal,
                        bool timed) {
  const NvtxRange range(*args.label, kernel.name());
  const auto launch = [&] {
    kernel.Launch(CudaCall{
        args, compute_.get(), {args.step, step_in_memory}, fault, ordinal, blas_, convolution_});
  };
  if (timed) return timer_.Time(*args.label, kernel.name(), launch);
  launch();
}

IndexFault CudaBackend::Enqueue(bool checks, absl::FunctionRef<void(IndexFault*)> enqueue) {
  IndexFault found;
  OnDevice([&] {
    const Staging::Loan readback = checks ? staging_.Borrow(sizeof found) : Staging::Loan();
    {
      const std::scoped_lock lock(mutex_);
      if (!checks) return enqueue(nullptr);
      CheckCuda(cudaMemsetAsync(fault_.get(), 0, sizeof found, compute_.get()), "cudaMemsetAsync");
      enqueue(static_cast<IndexFault*>(fault_.get()));
      CopyAsync(readback->data.get(), fault_.get(), sizeof found, cudaMemcpyDeviceToHost,
                compute_.get());
      RecordEvent(readback->done, compute_.get());
    }
    AwaitEvent(readback->done);
    std::memcpy(&found, readback->data.get(), sizeof found);
  });
  return found;
}

void CudaBackend::Launch(const Kernel& kernel, const KernelArgs& args) {
  const IndexFault found = Enqueue(kernel.traits().checks_indices, [&](IndexFault* fault) {
    Start(kernel, args, nullptr, fault, 1, settings_.history.running());
  });
  if (found.kernel != 0) kernel.RejectIndex(args, found.position, found.index);
}

void CudaBackend::SendSteps(const KernelSequence& kernels) {
  const std::span<const std::byte> steps = std::as_bytes(kernels.steps());
  InPieces(steps.size(), [&](size_t offset, size_t size) {
    const Staging::Loan block = staging_.Borrow(size);
    std::memcpy(block->data.get(), &steps[offset], size);
    CopyAsync(reinterpret_cast<std::byte*>(kernels.step_table()) + offset, block->data.get(), size,
              cudaMemcpyHostToDevice, compute_.get());
    RecordEvent(block->done, compute_.get());
  });
}

std::optional<ReplayFailure> CudaBackend::Replay(const KernelSequence& kernels) {
  const IndexFault found = Enqueue(kernels.ChecksIndices(), [&](IndexFault* fault) {
    const bool timed = settings_.history.running();
    bool fits_graph = true;
    const auto start_each = [&] {
      const StepValues* step = kernels.step_table();
      for (size_t i = 0; i < kernels.size(); ++i) {
        kernels.Visit(i, [&](const Kernel& kernel, const KernelArgs& args) {
          fits_graph &= kernel.traits().fits_cuda_graph;
          Start(kernel, args, kernel.traits().uses_step() ? step++ : nullptr, fault,
                static_cast<int64_t>(i) + 1, timed);
        });
      }
    };
    SendSteps(kernels);
    // The first run is not captured: libraries set themselves up in it, and it may be the last.
    // Nor is a timed one, which needs events between its kernels.
    std::shared_ptr<void>& execs = kernels.backend_state();
    if (execs && !timed) {
      return static_cast<GraphExecs*>(execs.get())
          ->Launch(kernels.addresses(), compute_, start_each);
    }
    start_each();
    if (!execs && fits_graph) execs = std::make_shared<GraphExecs>();
  });
  if (found.kernel == 0) return std::nullopt;
  const auto failed = static_cast<size_t>(found.kernel - 1);
  try {
    kernels.Visit(failed, [&](const Kernel& kernel, const KernelArgs& args) {
      kernel.RejectIndex(args, found.position, found.index);
    });
  } catch (const InvalidArgument&) {
    return ReplayFailure{failed, std::current_exception(), /*rest_has_run=*/true};
  }
  return std::nullopt;
}

void CudaBackend::Upload(void* device, const void* host, size_t bytes) {
  OnDevice([&] {
    InPieces(bytes, [&](size_t offset, size_t size) {
      const Staging::Loan block = staging_.Borrow(size);
      std::memcpy(block->data.get(), static_cast<const std::byte*>(host) + offset, size);
      const std::scoped_lock lock(mutex_);
      copy_.Follow(compute_.get());  // Kernels may still use what the memory held before.
      CopyAsync(static_cast<std::byte*>(device) + offset, block->data.get(), size,
                cudaMemcpyHostToDevice, copy_.get());
      RecordEvent(block->done, copy_.get());
      copy_.Lead(compute_.get());
    });
  });
}

void CudaBackend::Download(void* host, const void* device, size_t bytes) {
  OnDevice([&] {
    InPieces(bytes, [&](size_t offset, size_t size) {
      const Staging::Loan block = staging_.Borrow(size);
      {
        const std::scoped_lock lock(mutex_);
        copy_.Follow(compute_.get());
        CopyAsync(block->data.get(), static_cast<const std::byte*>(device) + offset, size,
                  cudaMemcpyDeviceToHost, copy_.get());
        RecordEvent(block->done, copy_.get());
      }
      AwaitEvent(block->done);
      std::memcpy(static_cast<std::byte*>(host) + offset, block->data.get(), size);
    });
  });
}

void CudaBackend::Synchronize() {
  OnDevice([&] {
    // By an event, so that other threads can go on launching.
    const Staging::Loan block = staging_.Borrow(0);
    std::unique_lock lock(mutex_);
    RecordEvent(block->done, compute_.get());
    lock.unlock();
    AwaitEvent(block->done);
    lock.lock();
    timer_.Collect();
  });
}

std::optional<DriverMemory> CudaBackend::QueryMemory() {
  DriverMemory memory;
  OnDevice([&] {
    CheckCuda(cudaMemGetInfo(&memory.free_bytes, &memory.total_bytes), "cudaMemGetInfo");
    memory.process_bytes = ProcessBytesOnGpu(settings_.index);
  });
  return memory;
}

}  // namespace tally::internal
