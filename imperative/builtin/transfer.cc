// The operators that move bytes from the host, and between devices.

#include <algorithm>
#include <memory>
#include <span>
#include <vector>

#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally {
namespace internal {
namespace {

constexpr std::string_view kTransfer = "to";

// It calls a backend's Upload or Download, and so has no kernel. No graph holds one.
class HostOperator : public Operator {
 public:
  bool HandlesTypes() const final { return true; }
  OpTraits traits() const final { return {.has_side_effects = true}; }
  void Launch(const CpuCall& /*call*/) const final { Reject<Error>(name(), " has no kernel"); }
  void Launch(const CudaCall& /*call*/) const final { Reject<Error>(name(), " has no kernel"); }
};

class UploadOp final : public HostOperator {
 public:
  UploadOp(const TensorSpec& spec, const void* values)
      : spec_(spec), values_(static_cast<const std::byte*>(values), spec.bytes()) {}

  std::string_view name() const override { return "upload"; }
  Specs Infer(InputSpecs /*inputs*/) const override { return {spec_}; }

  // A clone runs after the call has returned, so it needs values of its own.
  std::shared_ptr<const Operator> Clone() const override {
    auto clone = std::make_shared<UploadOp>(spec_, values_.data());
    clone->copy_.assign(values_.begin(), values_.end());
    clone->values_ = clone->copy_;
    return clone;
  }
  Placement placement() const override { return Placement::kCaller; }
  void Execute(Backend& backend, const KernelArgs& args) const override {
    backend.Upload(args.outputs[0].data, values_.data(), values_.size());
  }

 private:
  TensorSpec spec_;
  std::span<const std::byte> values_;
  std::vector<std::byte> copy_;
};

class TransferOp final : public HostOperator {
 public:
  TransferOp(DeviceState& from, DeviceState& to) : from_(from), to_(to) {}

  std::string_view name() const override { return kTransfer; }
  std::shared_ptr<const Operator> Clone() const override { return MakeRecycled<TransferOp>(*this); }
  Specs Infer(InputSpecs inputs) const override { return {inputs[0]}; }
  bool AcceptsLayout(int /*input*/, const TensorSpec& spec) const override {
    return spec.IsDense();
  }
  void Gradient(Backprop& backprop) const override {
    backprop.Set(0, backprop.OutputGradient().To(from_.Handle()));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }

  Placement placement() const override { return Placement::kWorker; }
  void Execute(Backend& backend, const KernelArgs& args) const override {
    const auto* source = args.inputs[0].As<std::byte>();
    auto* target = args.outputs[0].As<std::byte>();
    const size_t bytes = args.outputs[0].bytes();
    DeviceState& host = from_.runtime.cpu;
    if (from_.runtime.options.dry_run) return;
    if (&from_ == &host) return backend.Upload(target, source, bytes);
    if (&to_ == &host) return from_.backend->Download(target, source, bytes);
    // Through the host, which works whether or not the two cards can reach each other.
    constexpr size_t kPieceBytes = size_t{4} << 20;
    std::vector<std::byte> piece(std::min(bytes, kPieceBytes));
    for (size_t offset = 0; offset < bytes; offset += kPieceBytes) {
      const size_t size = std::min(bytes - offset, kPieceBytes);
      from_.backend->Download(piece.data(), source + offset, size);
      backend.Upload(target + offset, piece.data(), size);
    }
  }

 private:
  DeviceState& from_;
  DeviceState& to_;
};

}  // namespace

void Upload(const NDArray& array, const void* values) {
  RejectWhileTracing("an upload");
  Invoke(UploadOp(SpecOf(array), values), {}, {}, {.targets = {&array, 1}});
}

NDArray Uploaded(DeviceState& device, const TensorSpec& spec, const void* values) {
  NDArray array;
  {
    const Override untraced(context.tracer, nullptr);
    array = Invoke(UploadOp(spec, values), {}, {}, {.device = &device}).front();
  }
  // A graph keeps the values as a constant. Each replay starts from a copy, which it may change.
  return context.tracer == nullptr ? array : Apply(CopyOp(spec.dtype), {}, array);
}

}  // namespace internal

NDArray NDArray::To(const Device& device, const Name& name) const {
  using internal::TransferOp;
  internal::DeviceState& from = *internal::StateOf(*this).device;
  internal::DeviceState& to = internal::StateOf(device);
  if (&from == &to) return *this;
  const internal::OpScope scope(internal::kTransfer, name, Role::kData);
  if (&from.runtime != &to.runtime) internal::Reject("the arrays belong to different Runtimes");
  if (internal::context.tracer != nullptr) {
    internal::Reject("a captured function stays on one device; move ", this->name(), " outside it");
  }
  const bool dense = internal::SpecOf(*this).IsDense();
  const NDArray source = dense ? *this : Apply(internal::CopyOp(dtype()), name, *this);
  return Invoke(TransferOp(from, to), {source}, name, {.device = &to}).front();
}

}  // namespace tally
