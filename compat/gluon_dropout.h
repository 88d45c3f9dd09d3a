#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>

#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

class CudnnDropout;

// MXNet's dropout, which keeps its mask. On a GPU it is cuDNN's, and the first call leases memory
// for the generator. A dry run has only the workspaces, because only a card knows how large that
// is.
class GluonDropout final : public DeviceDropout {
 public:
  explicit GluonDropout(DeviceState& device) : device_(device) {}
  ~GluonDropout() override;

  NDArray Apply(const NDArray& x, double rate, const Name& name) override;
  void Reseed() override;

  // This and the private functions exist only in a build with CUDA.
  void Run(const CudaCall& call, double rate) const;

 private:
  void StartGenerator(std::source_location where);
  void SeedGenerator();

  DeviceState& device_;
  std::mutex mutex_;
  std::shared_ptr<CudnnDropout> cudnn_;  // Unlike a unique_ptr, it can destroy an incomplete type.
  size_t state_bytes_ = 0;
  std::optional<Lease> state_;  // Not a Buffer, which would keep the runtime alive.
};

}  // namespace tally::internal
