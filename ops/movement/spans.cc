#include "tally/ndarray/spans.h"

#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/invoke.h"
#include "tally/ndarray/host_access.h"

namespace tally::internal {

NDArray FromElements(const Device& device, const ElementSpan& values, const Shape& shape,
                     const Name& name) {
  const OpScope scope("from_span", name, Role::kData);
  RequireCount(values.count, shape);
  return Uploaded(StateOf(device), TensorSpec::RowMajor(values.dtype, shape), values.data);
}

void WriteElements(NDArray array, const ElementSpan& values, const Name& name) {
  const OpScope scope("copy_from_span", name, Role::kWorkspace);
  RejectWhileTracing("CopyFromSpan");
  const ArrayState& state = StateOf(array);
  if (values.dtype != array.dtype()) {
    Reject("the values are ", values.dtype, ", but ", array.name(), " holds ", array.dtype(),
           "; convert them, or CopyFrom a Cast of FromSpan");
  }
  RequireCount(values.count, array.shape());
  state.buffer->RequireWritable();
  // CopyFrom knows what a change means for the tape.
  if (state.spec.IsRowMajor() && !IsRecorded({&array, 1})) return Upload(array, values.data);
  array.CopyFrom(
      Uploaded(*state.device, TensorSpec::RowMajor(values.dtype, array.shape()), values.data));
}

}  // namespace tally::internal
