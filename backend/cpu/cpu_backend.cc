#include "tally/backend/backends.h"

#include <cstring>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/storage/host_memory.h"

namespace tally::internal {
namespace {

static_assert(HostMemory::kAlignment == kCpuAlignment);

class CpuBackend final : public Backend {
 public:
  CpuBackend(Executor& executor, History& history) : parallel_(executor), history_(history) {}

  size_t alignment() const override { return kCpuAlignment; }

  void* Allocate(size_t bytes) override { return memory_.Allocate(bytes); }
  void Free(void* data, size_t bytes) noexcept override { memory_.Free(data, bytes); }
  void Purge() noexcept override { memory_.Purge(); }

  void Launch(const Kernel& kernel, const KernelArgs& args) override {
    const FlushDenormals flush;
    const CpuCall call{args, parallel_};
    if (!history_.running()) return kernel.Launch(call);
    const Clock::time_point begin = Clock::now();
    kernel.Launch(call);
    history_.Add(
        {*args.label, kernel.name(), "cpu", std::this_thread::get_id(), begin, Clock::now()});
  }

  std::optional<ReplayFailure> Replay(const KernelSequence& kernels) override {
    const FlushDenormals flush;  // So that no launch has to change the mode, which is slow.
    return Backend::Replay(kernels);
  }

  void Upload(void* device, const void* host, size_t bytes) override {
    if (bytes > 0) std::memcpy(device, host, bytes);
  }

  void Download(void* host, const void* device, size_t bytes) override {
    if (bytes > 0) std::memcpy(host, device, bytes);
  }

 private:
  HostMemory memory_;
  Parallel parallel_;
  History& history_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(Executor& executor, History& history) {
  return std::make_unique<CpuBackend>(executor, history);
}

}  // namespace tally::internal
