#include "tally/backend/backends.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>

#include "tally/backend/cpu/cpu_call.h"

namespace tally::internal {
namespace {

// From this size on, chunks are mapped directly: what the pool frees, malloc might keep.
constexpr size_t kMapThreshold = size_t{256} << 10;

class CpuBackend final : public Backend {
 public:
  CpuBackend(Executor& executor, History& history) : parallel_(executor), history_(history) {}

  size_t alignment() const override { return kCpuAlignment; }

  void* Allocate(size_t bytes) override {
    void* data = nullptr;
    if (bytes < kMapThreshold)
      return posix_memalign(&data, kCpuAlignment, bytes) == 0 ? data : nullptr;
    data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return data == MAP_FAILED ? nullptr : data;
  }

  void Free(void* data, size_t bytes) noexcept override {
    if (bytes < kMapThreshold) {
      std::free(data);
    } else {
      munmap(data, bytes);
    }
  }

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
  Parallel parallel_;
  History& history_;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(Executor& executor, History& history) {
  return std::make_unique<CpuBackend>(executor, history);
}

}  // namespace tally::internal
