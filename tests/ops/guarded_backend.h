#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "tally/backend/backend.h"

namespace tally::testing {

// Runs each kernel on copies of its operands that lie between guard bytes, with its outputs and
// workspace poisoned. Throws Error if it changes any other byte: of a guard, an input or a gap.
class GuardedBackend final : public internal::Backend {
 public:
  explicit GuardedBackend(std::unique_ptr<Backend> inner) : inner_(std::move(inner)) {}

  void Launch(const internal::Kernel& kernel, const internal::KernelArgs& args) override;

  size_t alignment() const override { return inner_->alignment(); }
  void* Allocate(size_t bytes) override { return inner_->Allocate(bytes); }
  void Free(void* data, size_t bytes) noexcept override { inner_->Free(data, bytes); }
  void Upload(void* device, const void* host, size_t bytes) override {
    inner_->Upload(device, host, bytes);
  }
  void Download(void* host, const void* device, size_t bytes) override {
    inner_->Download(host, device, bytes);
  }
  void Synchronize() override { inner_->Synchronize(); }

  // The names of the kernels that have run.
  std::set<std::string> launched() const;

 private:
  std::unique_ptr<Backend> inner_;
  mutable std::mutex mutex_;
  std::set<std::string> launched_;
};

}  // namespace tally::testing
