#include <atomic>
#include <cstring>
#include <mutex>
#include <optional>
#include <string>

#include "tally/backend/backends.h"
#include "tally/backend/cuda/arrivals.h"
#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/card.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/cudnn_convolution.h"
#include "tally/backend/cuda/fault_log.h"
#include "tally/backend/cuda/graph_execs.h"
#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/profiling.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/backend/cuda/staging.h"
#include "tally/backend/cuda/stream_order.h"
#include "tally/base/message.h"
#include "tally/base/op_scope.h"

namespace tally::internal {
namespace {

void CopyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  CheckCuda(cudaMemcpyAsync(to, from, bytes, kind, stream), "cudaMemcpyAsync");
}

// Kernels run on one stream, in the order of their launches, so an engine task is over once it has
// enqueued its work. Copies run on a second stream. A call waits for the device only to read.
class CudaBackend final : public Backend, IndexCheck::Device {
 public:
  explicit CudaBackend(const GpuSettings& settings);  // With its device current.
  ~CudaBackend() override;

  size_t alignment() const override { return kGpuAlignment; }
  // These two must not take `mutex_`: a call that holds it may have the pool free its cache.
  void* Allocate(size_t bytes) override;
  void Free(void* data, size_t bytes) noexcept override;
  void SetReclaimer(const Reclaimer& reclaim) override {
    SetCardReclaimer(settings_.index, this, reclaim);
  }

  void Launch(const Kernel& kernel, const KernelArgs& args) override;
  std::optional<ReplayFailure> Replay(const KernelSequence& kernels) override;
  void Upload(void* device, const void* host, size_t bytes) override;
  void Download(void* host, const void* device, size_t bytes) override;
  void Synchronize() override;
  std::optional<DriverMemory> QueryMemory() override;

 private:
  // Runs `work` with the device current. After a fatal error, it throws for good.
  void OnDevice(absl::FunctionRef<void()> work);

  // Runs `enqueue` under the lock, as the next launch.
  void Enqueue(const LaunchChecks& checks, absl::FunctionRef<void(const LaunchId&)> enqueue);

  void AwaitPiece(std::unique_lock<std::mutex> lock, uint64_t piece);  // Releases the lock.
  void AwaitLaunch(uint64_t number) noexcept override;

  // This needs the lock.
  void Start(const Kernel& kernel, const KernelArgs& args, const StepValues* step_in_memory,
             FaultFlag fault, bool timed);

  const GpuSettings settings_;
  std::atomic<bool> lost_ = false;
  std::once_flag losing_;
  std::string why_lost_;

  // Held for all that is put on the streams, so that no other work enters a capture, and the
  // kernels of one call stay together.
  std::mutex mutex_;
  StreamOrder order_;
  const Stream& compute_ = order_.compute().stream();
  FaultLog faults_;
  DeviceBytes relay_area_ = NewDeviceBytes(Relay::kAreaBytes);
  Staging staging_;
  Blas blas_;
  CudnnConvolution convolution_;
  ArrivalCounters arrivals_{compute_.get()};
  KernelTimer timer_;
};

}  // namespace

std::unique_ptr<Backend> MakeGpuBackend(const GpuSettings& settings) {
  UseDevice(settings.index);
  return std::make_unique<CudaBackend>(settings);
}

CudaBackend::CudaBackend(const GpuSettings& settings)
    : settings_(settings),
      faults_(*this, settings.scheduler, compute_.get()),
      blas_(compute_.get(), settings.tf32),
      convolution_(compute_.get(), settings.tf32, settings.deterministic),
      timer_(settings.history, settings_.name, compute_) {}

// Open checks are dropped unread. No array is left to ask for one, and if the process is exiting,
// their records have gone with CUDA.
CudaBackend::~CudaBackend() {
  cudaSetDevice(settings_.index);
  order_.Drain();  // Pinned memory must not go while the device uses it.
}

void CudaBackend::OnDevice(absl::FunctionRef<void()> work) {
  if (!lost_) {
    try {
      const Library::Use use;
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
    void* allocated = nullptr;
    const cudaError_t status = cudaMalloc(&allocated, bytes);
    if (status == cudaErrorMemoryAllocation) return static_cast<void>(cudaGetLastError());
    CheckCuda(status, "cudaMalloc");
    DeviceBytes chunk(allocated);
    order_.AddChunk(allocated, bytes);
    data = chunk.release();
  });
  return data;
}

void CudaBackend::Free(void* data, size_t /*bytes*/) noexcept {
  // The tasks that used it are over, but their kernels and copies may not be.
  cudaSetDevice(settings_.index);
  const CaptureLock lock;
  order_.Drain();
  order_.RemoveChunk(data);
  cudaFree(data);
}

void CudaBackend::Start(const Kernel& kernel, const KernelArgs& args,
                        const StepValues* step_in_memory, FaultFlag fault, bool timed) {
  const NvtxRange range(*args.label, kernel.name());
  fault.checks = kernel.traits().checks_indices;
  const auto launch = [&] {
    kernel.Launch(CudaCall{
        args, compute_.get(), {args.step, step_in_memory}, fault, blas_, convolution_, arrivals_});
  };
  if (timed) return timer_.Time(*args.label, kernel.name(), launch);
  launch();
}

void CudaBackend::Enqueue(const LaunchChecks& checks,
                          absl::FunctionRef<void(const LaunchId&)> enqueue) {
  if (checks.own) faults_.MakeRoom();
  uint64_t done = 0;
  OnDevice([&] {
    const std::scoped_lock lock(mutex_);
    Timeline& compute = order_.compute();
    if (checks.own) done = compute.Poll();
    const LaunchId launch = faults_.Begin(compute.Advance(), checks);
    arrivals_.Rewind();
    enqueue(launch);
    if (checks.own) compute.Mark();
    faults_.End(launch, checks);
  });
  if (checks.own) faults_.Close(done);
}

void CudaBackend::AwaitPiece(std::unique_lock<std::mutex> lock, uint64_t piece) {
  // By an event, so that other threads can go on launching.
  cudaEvent_t event = order_.compute().EventAfter(piece);
  lock.unlock();
  AwaitEvent(event);
  faults_.Close(piece);
}

void CudaBackend::AwaitLaunch(uint64_t number) noexcept try {
  OnDevice([&] { AwaitPiece(std::unique_lock(mutex_), number); });
} catch (...) {
  faults_.Close(number, std::current_exception());
}

void CudaBackend::Launch(const Kernel& kernel, const KernelArgs& args) {
  LaunchChecks awaited;
  if (args.checks == nullptr && kernel.traits().checks_indices) {
    awaited.own = std::make_shared<IndexCheck>([&](const IndexFault& fault) {
      const OpScope scope(args.label, kernel.name());
      kernel.RejectIndex(args, fault.position, fault.index);
    });
  }
  Enqueue(args.checks != nullptr ? *args.checks : awaited, [&](const LaunchId& launch) {
    for (const auto& views : {args.inputs, args.outputs}) {
      for (const TensorView& view : views) order_.BeforeKernel(view.data);
    }
    order_.BeforeKernel(args.workspace.data());
    Start(kernel, args, nullptr, {faults_.state(), launch}, settings_.history.running());
  });
  if (!awaited.own) return;
  awaited.own->Await();
  if (const std::exception_ptr error = awaited.own->FailureUpTo(0)) std::rethrow_exception(error);
}

std::optional<ReplayFailure> CudaBackend::Replay(const KernelSequence& kernels) {
  Enqueue(kernels.checks(), [&](const LaunchId& launch) {
    for (const std::byte* address : kernels.addresses()) order_.BeforeKernel(address);
    const bool timed = settings_.history.running();
    // The first run is not captured: libraries set themselves up in it, and it may be the last.
    // Nor is a timed one, which needs events between its kernels.
    std::shared_ptr<void>& state = kernels.backend_state();
    auto* const execs = static_cast<GraphExecs*>(state.get());
    const auto capture = [&](int64_t index, const Kernel& kernel, const KernelArgs& args,
                             const StepValues* step) {
      Start(kernel, args, step, {.state = faults_.state(), .kernel = index}, /*timed=*/false);
    };
    if (execs != nullptr && !timed && execs->Launch(kernels, launch, capture)) return;

    bool fits_graph = Relay::HasRoomForSteps(kernels);
    bool uses_faults = false;
    const Collective* collective = nullptr;
    for (size_t i = 0; i < kernels.size(); ++i) {
      kernels.Visit(i, [&](const Kernel& kernel, const KernelArgs& args) {
        const OpTraits traits = kernel.traits();
        fits_graph &= traits.fits_cuda_graph;
        uses_faults |= traits.checks_indices || traits.updates_state;
        if (collective == nullptr) collective = dynamic_cast<const Collective*>(&kernel);
        Start(kernel, args, nullptr, {faults_.state(), launch, static_cast<int64_t>(i)}, timed);
      });
    }
    if (execs != nullptr || !fits_graph) return;
    state =
        std::make_shared<GraphExecs>(compute_.get(), Relay(kernels, relay_area_.get()),
                                     uses_faults ? &faults_.state()->replay : nullptr, collective);
  });
  return std::nullopt;
}

void CudaBackend::Upload(void* device, const void* host, size_t bytes) {
  OnDevice([&] {
    staging_.InPieces(bytes, [&](const Staging::Block& block, size_t offset, size_t size) {
      std::memcpy(block.data.get(), static_cast<const std::byte*>(host) + offset, size);
      const std::scoped_lock lock(mutex_);
      order_.BeforeCopy(device);
      CopyAsync(static_cast<std::byte*>(device) + offset, block.data.get(), size,
                cudaMemcpyHostToDevice, order_.copy_stream());
      RecordEvent(block.done, order_.copy_stream());
      order_.AfterUpload(device);
    });
  });
}

void CudaBackend::Download(void* host, const void* device, size_t bytes) {
  OnDevice([&] {
    staging_.InPieces(bytes, [&](const Staging::Block& block, size_t offset, size_t size) {
      {
        const std::scoped_lock lock(mutex_);
        order_.BeforeCopy(device);
        CopyAsync(block.data.get(), static_cast<const std::byte*>(device) + offset, size,
                  cudaMemcpyDeviceToHost, order_.copy_stream());
        RecordEvent(block.done, order_.copy_stream());
      }
      AwaitEvent(block.done.get());
      std::memcpy(static_cast<std::byte*>(host) + offset, block.data.get(), size);
    });
  });
}

void CudaBackend::Synchronize() {
  OnDevice([&] {
    std::unique_lock lock(mutex_);
    const uint64_t all = order_.JoinStreams();
    AwaitPiece(std::move(lock), all);
    const std::scoped_lock again(mutex_);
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
