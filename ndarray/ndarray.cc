#include "tally/ndarray/ndarray.h"

#include "tally/base/message.h"
#include "tally/base/recycled.h"
#include "tally/ndarray/array_state.h"

namespace tally {
namespace internal {

void RejectUndefined() {
  Reject("the NDArray holds no array: it was never assigned, or was moved from");
}

[[gnu::flatten]] NDArray NewArray(DeviceState& device, const TensorSpec& spec, const Label& label) {
  auto state = MakeRecycled<ArrayState>(
      device, device.NewBuffer(spec.bytes(), label, nullptr, PackedShape(spec)), 0, spec,
      label.name);
  state->buffer->views().store(1, std::memory_order_relaxed);  // Nothing else has it yet.
  state->is_view = true;
  return NDArray(std::move(state));
}

NDArray BytesOf(DeviceState& device, std::shared_ptr<Buffer> buffer, SharedText name) {
  const auto spec = TensorSpec::RowMajor(DType::kUInt8, {static_cast<int64_t>(buffer->bytes())});
  return NDArray(MakeRecycled<ArrayState>(device, std::move(buffer), 0, spec, std::move(name)));
}

NDArray Alias(const NDArray& base, const TensorSpec& spec, int64_t offset) {
  const ArrayState& state = StateOf(base);
  // An empty view may start past the end of its buffer.
  const size_t skipped = spec.size() == 0 ? 0 : static_cast<size_t>(offset) * SizeOf(spec.dtype);
  return NDArray(MakeRecycled<ArrayState>(*state.device, state.buffer, state.offset + skipped, spec,
                                          state.name));
}

}  // namespace internal

std::string NDArray::name() const { return std::string(internal::StateOf(*this).name.view()); }

const Shape& NDArray::shape() const { return internal::SpecOf(*this).shape; }

DType NDArray::dtype() const { return internal::SpecOf(*this).dtype; }

Device NDArray::device() const { return internal::StateOf(*this).device->Handle(); }

NDArray NDArray::Detach() const { return internal::Alias(*this, internal::SpecOf(*this)); }

}  // namespace tally
