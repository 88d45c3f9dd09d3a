#include "tally/compat/gluon_dropout.h"

#include <algorithm>
#include <cstdint>

#include "tally/base/tensor_spec.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/random/random_op.h"

namespace tally::internal {
namespace {

// A DropoutOp but for its workspace and its CUDA kernel.
struct GluonDropoutOp final : Op<GluonDropoutOp> {
  static constexpr std::string_view kName = DropoutOp::kName;
  static constexpr OpTraits kTraits = DropoutOp::kTraits;

  GluonDropoutOp(const GluonDropout& owner, double rate) : owner(&owner), plain(rate) {}

  Specs Infer(InputSpecs inputs) const override { return plain.Infer(inputs); }

  // cuDNN's reserve space. Asking for as much as a product does lets them share one block.
  size_t GpuWorkspaceBytes(InputSpecs inputs, const Target& target) const override {
    const size_t reserve = DivideUp(inputs[0].size(), 32) * sizeof(uint32_t);
    return std::max(reserve, target.blas_workspace_bytes);
  }

  bool MayOverwrite(int input) const override { return plain.MayOverwrite(input); }
  StepValues NextStep(RandomSource& random) const override { return plain.NextStep(random); }
  void Save(Saver& saver) const override { plain.Save(saver); }
  void Gradient(Backprop& backprop) const override { plain.Gradient(backprop); }
  Attributes attributes() const override { return Joined(plain.attributes(), {{"cudnn", true}}); }
  void Run(const CpuCall& call) const { plain.Run(call); }
  void Run([[maybe_unused]] const CudaCall& call) const {
    if constexpr (kWithCuda) owner->Run(call, plain.rate);
  }

  const GluonDropout* owner;
  DropoutOp plain;
};

}  // namespace

GluonDropout::~GluonDropout() {
  device_.runtime.scheduler.Drain();  // Pending kernels point to this.
  if (state_) device_.pool.Release(*state_);
}

NDArray GluonDropout::Apply(const NDArray& x, double rate, const Name& name) {
  if constexpr (kWithCuda) {
    const std::scoped_lock lock(mutex_);
    if (!state_ && !device_.runtime.options.dry_run) StartGenerator(name.where());
  }
  return internal::Apply(GluonDropoutOp(*this, rate), name, x);
}

void GluonDropout::Reseed() {
  if constexpr (kWithCuda) {
    const std::scoped_lock lock(mutex_);
    if (!state_) return;
    device_.runtime.scheduler.Drain();  // Dropouts that were called earlier draw from the old seed.
    SeedGenerator();
  }
}

}  // namespace tally::internal
