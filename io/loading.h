// A load has two halves: the file is checked, and then its values go into arrays.
#pragma once

#include <filesystem>
#include <vector>

#include "tally/io/formats/array_file.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// Opens any format that io::Load does, told by content. Throws IoError unless all of it is sound.
// For a dry `runtime` it checks only the headers, and gives what that has saved at `path`, if
// anything.
ArrayFile OpenArrayFile(const std::filesystem::path& path, const RuntimeState* runtime = nullptr);

// Writes that are all checked before the first is made.
class PendingWrites {
 public:
  explicit PendingWrites(const RuntimeState* runtime, SourceLine where = {})
      : runtime_(runtime), where_(where) {}

  // Both have one type and shape, and any layout.
  void Add(const NDArray& target, StoredArray values);

  // A new array of role data, which Commit fills.
  NDArray AddNew(DeviceState& device, StoredArray values, const Name& name);

  // If it throws, no target has changed, unless a file that was sound can no longer be read. Then
  // each target that is a whole array fails with that error, until it is overwritten.
  void Commit();

 private:
  struct Write {
    NDArray target;  // Its row-major order is that of `values`.
    StoredArray values;
  };

  const RuntimeState* runtime_;
  SourceLine where_;
  std::vector<Write> writes_;
};

}  // namespace tally::internal
