// NDArray::To.

#include <array>
#include <utility>
#include <vector>

#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ndarray/tracer.h"

namespace tally {
namespace internal {
namespace {

constexpr std::string_view kTransfer = "to";

struct TransferRule final : GradientRule {
  explicit TransferRule(DeviceState& origin) : origin(origin) {}

  std::string_view name() const override { return kTransfer; }
  void Gradient(Backprop& backprop) const override {
    backprop.Set(0, backprop.OutputGradient().To(origin.Handle()));
  }

  DeviceState& origin;
};

class TransferTask final : public Task {
 public:
  TransferTask(const ArrayState& from, const ArrayState& to)
      : from_(*from.device),
        to_(*to.device),
        source_(from.View().As<std::byte>()),
        target_(to.View().As<std::byte>()),
        bytes_(to.spec.bytes()) {}

  void Run() override {
    if (from_.runtime.options.dry_run) return;
    if (!from_.target.is_gpu) return to_.backend->Upload(target_, source_, bytes_);
    if (!to_.target.is_gpu) return from_.backend->Download(target_, source_, bytes_);
    // Through the host, which works whether or not the two cards can reach each other.
    constexpr size_t kPieceBytes = size_t{4} << 20;
    std::vector<std::byte> piece(std::min(bytes_, kPieceBytes));
    for (size_t offset = 0; offset < bytes_; offset += kPieceBytes) {
      const size_t size = std::min(bytes_ - offset, kPieceBytes);
      from_.backend->Download(piece.data(), source_ + offset, size);
      to_.backend->Upload(target_ + offset, piece.data(), size);
    }
  }

 private:
  DeviceState& from_;
  DeviceState& to_;
  const std::byte* source_;
  std::byte* target_;
  size_t bytes_;
};

NDArray Transfer(NDArray source, DeviceState& device, const Name& name) {
  DeviceState& origin = *StateOf(source).device;
  const Label label = LabelFor(kTransfer, name, Role::kData);
  Attributed(label, kTransfer, [&] {
    RequireInReach(StateOf(source));
    if (&origin.runtime != &device.runtime) Reject("the arrays belong to different Runtimes");
    if (CurrentTracer() != nullptr) {
      Reject("a captured function stays on one device; move ", source.name(), " outside it");
    }
  });
  if (!SpecOf(source).IsDense()) {
    const OpScope scope(label);
    source = Apply(CopyOp(source.dtype()), name, source);
  }
  const std::shared_ptr<TapeNode> node =
      IsRecorded({&source, 1})
          ? StartNode(std::make_shared<TransferRule>(origin), {&source, 1}, label)
          : nullptr;
  NDArray copy = NewArray(device, SpecOf(source), label);
  const std::array accesses = {Access{&StateOf(source).buffer->variable(), Use::kRead},
                               Access{&StateOf(copy).buffer->variable(), Use::kOverwrite}};
  device.runtime.scheduler.Push(std::make_unique<TransferTask>(StateOf(source), StateOf(copy)),
                                accesses);
  if (node) FinishNode(node, {&copy, 1});
  return copy;
}

}  // namespace
}  // namespace internal

NDArray NDArray::To(const Device& device, const Name& name) const {
  if (internal::StateOf(*this).device == &internal::StateOf(device)) return *this;
  return internal::Transfer(*this, internal::StateOf(device), name);
}

}  // namespace tally
