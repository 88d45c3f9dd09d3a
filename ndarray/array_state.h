#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

#include "tally/base/tensor_spec.h"
#include "tally/ndarray/ndarray.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

struct TapeNode;

// One output of a node on the tape.
struct TapeLink {
  std::shared_ptr<TapeNode> node;
  int output = 0;
};

// What the handles of one array share.
struct ArrayState {
  ArrayState(DeviceState& device, std::shared_ptr<Buffer> buffer, size_t offset,
             const TensorSpec& spec, SharedText name)
      : device(&device),
        buffer(std::move(buffer)),
        offset(offset),
        spec(spec),
        name(std::move(name)) {
    Enlist();
  }
  ~ArrayState() {
    census_entry.Leave(*this);
    if (is_window) --buffer->windows();
  }
  ArrayState(const ArrayState&) = delete;
  ArrayState& operator=(const ArrayState&) = delete;

  DeviceState* device;  // Kept alive by the buffer.
  std::shared_ptr<Buffer> buffer;
  size_t offset;  // In bytes.
  TensorSpec spec;
  SharedText name;
  TapeLink link;
  uint64_t linked_version = 0;  // Of the buffer: `link` explains the values that it held then.
  bool is_window = false;  // False for what is detached or saved: no gradient flows through those.

  CensusEntry<ArrayState, &Census::arrays> census_entry;

  void Enlist() {
    if (buffer->placeholder() == nullptr)
      census_entry.Enter(device->runtime.census, *this, *device);
  }
  void SetMaker(const Label& maker) { census_entry.SetMaker(*this, maker); }
  void OpenWindow() {
    ++buffer->windows();
    is_window = true;
  }
  bool HasOtherWindows() const { return buffer->windows() > static_cast<int>(is_window); }

  bool InGluonReference() const { return device->runtime.options.gluon_rules; }
  std::byte* data() const { return buffer->data() + offset; }
  TensorView View() const { return {spec, data()}; }
  bool CoversBuffer() const { return spec.bytes() == buffer->bytes() && spec.IsDense(); }
};

struct Handles {
  static const std::shared_ptr<ArrayState>& Of(const NDArray& array) { return array.state_; }
};

[[noreturn]] void RejectUndefined();

// These throw InvalidArgument for a handle without an array.
inline const std::shared_ptr<ArrayState>& SharedStateOf(const NDArray& array) {
  if (!array.defined()) RejectUndefined();
  return Handles::Of(array);
}
inline ArrayState& StateOf(const NDArray& array) { return *SharedStateOf(array); }
inline const TensorSpec& SpecOf(const NDArray& array) { return StateOf(array).spec; }

// A dense array whose values are not yet written.
NDArray NewArray(DeviceState& device, const TensorSpec& spec, const Label& label);

// Another array in the buffer of `base`, with no history, that starts `offset` elements after it.
NDArray Alias(const NDArray& base, const TensorSpec& spec, int64_t offset = 0);

// Fills a new row-major array from the host's memory, which is free again on return.
void Upload(const NDArray& array, const void* values);

}  // namespace tally::internal
