#include "tally/io/loading.h"

#include <algorithm>
#include <exception>
#include <memory>
#include <new>
#include <utility>

#include "tally/base/op_scope.h"
#include "tally/imperative/operator.h"
#include "tally/io/dry_saves.h"
#include "tally/io/file_buffer.h"

namespace tally::internal {
namespace {

NDArray WithAxesReversed(const NDArray& array) {
  TensorSpec spec = SpecOf(array);
  const std::vector dims(spec.shape.dims().rbegin(), spec.shape.dims().rend());
  spec.shape = Shape(dims);
  std::reverse(spec.strides.begin(), spec.strides.begin() + spec.shape.rank());
  return Alias(array, spec);
}

}  // namespace

ArrayFile OpenArrayFile(const std::filesystem::path& path, const RuntimeState* runtime) {
  if (!IsDry(runtime)) return ReadAnyFormat(std::make_shared<InputFile>(path));
  if (std::optional<ArrayFile> saved = FindDrySave(*runtime, path)) return std::move(*saved);
  return ReadAnyFormat(std::make_shared<InputFile>(path, Checking::kHeaders));
}

void PendingWrites::Add(const NDArray& target, StoredArray values) {
  const ArrayState& state = StateOf(target);
  RequireWritable(state.spec);
  state.buffer->RequireWritable();
  // A part of an array that has failed stays failed, whatever is written to it.
  if (!state.CoversBuffer() &&
      state.device->runtime.scheduler.WaitUntilUnused(state.buffer->variable())) {
    return;
  }
  writes_.push_back({values.fortran_order ? WithAxesReversed(target) : target, std::move(values)});
}

NDArray PendingWrites::AddNew(DeviceState& device, StoredArray values, const Name& name) {
  const OpScope scope("from_vector", name, Role::kData);
  // Once the budget has allowed it, only the system can refuse.
  device.pool.RequireRoom(device.pool.SizeFor(values.bytes()), scope.label());
  NDArray array;
  try {
    array = NewArray(device, TensorSpec::RowMajor(values.dtype(), values.shape), scope.label());
  } catch (const OutOfMemory&) {
    if (device.target.is_gpu) throw;
    throw std::bad_alloc();  // For ReadWithinMemory, which names the file.
  }
  Add(array, std::move(values));
  return array;
}

void PendingWrites::Commit() {
  std::vector<NDArray> targets;
  targets.reserve(writes_.size());
  for (const Write& write : writes_) targets.push_back(write.target);
  const FileBuffer buffer(targets, IsDry(runtime_), where_);
  std::ranges::sort(writes_, {}, [](const Write& write) { return write.values.place(); });

  buffer.WhileWriting([&] {
    for (const NDArray& target : targets) StateOf(target).buffer->NoteWrite();
    if (IsDry(runtime_)) return;
    try {
      for (const Write& write : writes_) {
        int64_t next = 0;
        buffer.Write(write.target, [&](std::span<uint8_t> piece) {
          write.values.Read(next, piece);
          next += static_cast<int64_t>(piece.size() / SizeOf(write.values.dtype()));
        });
      }
    } catch (...) {
      for (const NDArray& target : targets) {
        if (!StateOf(target).CoversBuffer()) continue;
        StateOf(target).buffer->variable().Record(Use::kOverwrite, std::current_exception());
      }
      throw;
    }
  });
}

}  // namespace tally::internal
