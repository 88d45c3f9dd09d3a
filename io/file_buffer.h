#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/io/formats/stored_values.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// What values pass through between a file and arrays of any layout and device: a workspace in the
// CPU's pool, and another on each GPU that has to reorder them. Their size follows from shapes
// alone.
class FileBuffer {
 public:
  static constexpr size_t kMaxBytes = size_t{1} << 20;

  // Leases the memory for `arrays`. Throws InvalidArgument unless all of them are as `dry`.
  FileBuffer(std::span<const NDArray> arrays, bool dry, SourceLine where = {});

  // Waits for its turn to read the arrays, or to write them, and runs `work` while no one else
  // changes any. Throws the failure of an array that it reads. Once `work` has begun, the buffer
  // takes no heap.
  void WhileReading(absl::FunctionRef<void()> work) const;
  void WhileWriting(absl::FunctionRef<void()> work) const;

  // For `work`. Both go through an array in row-major order.
  void Read(const NDArray& array, VisitPiece visit) const;
  void Write(const NDArray& array, absl::FunctionRef<void(std::span<uint8_t>)> fill) const;

 private:
  void Hold(bool writes, absl::FunctionRef<void()> work) const;
  std::span<uint8_t> OnHost(DeviceState& device, const TensorSpec& piece) const;
  TensorView RowMajorOn(DeviceState& device, const TensorView& piece) const;
  void Copy(DeviceState& device, const TensorView& from, const TensorView& to) const;

  std::vector<NDArray> arrays_;
  Label label_;
  size_t bytes_ = 0;
  std::map<DeviceState*, std::shared_ptr<Buffer>> buffers_;
};

}  // namespace tally::internal
