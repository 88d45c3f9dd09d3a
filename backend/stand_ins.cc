// What stands in for a device: in a dry run, and in a build without CUDA.

#include "tally/backend/backends.h"

namespace tally::internal {
namespace {

class DryBackend final : public Backend {
 public:
  explicit DryBackend(size_t alignment) : alignment_(alignment) {}

  size_t alignment() const override { return alignment_; }
  void* Allocate(size_t /*bytes*/) override { return this; }  // Any address will do.
  void Free(void* /*data*/, size_t /*bytes*/) noexcept override {}

  void Launch(const Kernel& /*kernel*/, const KernelArgs& /*args*/) override {}
  std::optional<ReplayFailure> Replay(const KernelSequence& /*kernels*/) override {
    return std::nullopt;
  }
  void Upload(void* /*device*/, const void* /*host*/, size_t /*bytes*/) override {}
  void Download(void* /*host*/, const void* /*device*/, size_t /*bytes*/) override {}

 private:
  size_t alignment_;
};

}  // namespace

std::unique_ptr<Backend> MakeDryBackend(const Target& target) {
  return std::make_unique<DryBackend>(target.is_gpu ? kGpuAlignment : kCpuAlignment);
}

#ifndef TALLY_WITH_CUDA
GpuCount CountGpus() { return {.why_none = "Tally was built without the CUDA Toolkit"}; }

std::unique_ptr<Backend> MakeGpuBackend(const GpuSettings& /*settings*/) { return nullptr; }
#endif

}  // namespace tally::internal
