#include "tally/io/file_buffer.h"

#include <algorithm>
#include <array>

#include "tally/base/context.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {
namespace {

// Cuts `view` into views of at most `limit` bytes, which follow each other in row-major order.
void CutIntoPieces(const TensorView& view, size_t limit,
                   absl::FunctionRef<void(const TensorView&)> visit) {
  if (view.size() == 0) return;
  if (view.bytes() <= limit) return visit(view);
  std::array<int64_t, Shape::kMaxRank> dims{};
  std::ranges::copy(view.shape.dims(), dims.begin());
  int axis = 0;
  while (dims[axis] == 1) ++axis;
  const int64_t size = dims[axis];
  const int64_t step = std::max<int64_t>(1, static_cast<int64_t>(limit / (view.bytes() / size)));
  for (int64_t begin = 0; begin < size; begin += step) {
    dims[axis] = std::min(step, size - begin);
    TensorView part = view;
    part.shape = Shape(std::span(dims).first(view.shape.rank()));
    part.data = view.As<std::byte>() + begin * view.strides[axis] * SizeOf(view.dtype);
    CutIntoPieces(part, limit, visit);
  }
}

using AccessesByRuntime = std::map<RuntimeState*, std::vector<Access>>;

void RunHolding(AccessesByRuntime::const_iterator next, AccessesByRuntime::const_iterator end,
                absl::FunctionRef<void()> work) {
  if (next == end) return work();
  next->first->scheduler.Run([&] { RunHolding(std::next(next), end, work); }, next->second);
}

}  // namespace

FileBuffer::FileBuffer(std::span<const NDArray> arrays, bool dry, SourceLine where)
    : arrays_(arrays.begin(), arrays.end()),
      label_{.scope = CurrentScope(),
             .name = SharedText::Static("file_buffer"),
             .role = Role::kWorkspace,
             .where = where} {
  for (const NDArray& array : arrays) {
    const ArrayState& state = StateOf(array);
    state.buffer->RequireInReach();
    if (state.device->runtime.options.dry_run != dry) {
      Reject("one file cannot have arrays of both a dry run and a real one; ", state.name.view(),
             dry ? " is real" : " is dry");
    }
    bytes_ = std::max(bytes_, std::min(state.spec.bytes(), kMaxBytes));
  }
  const auto lease = [&](DeviceState& device) {
    if (!buffers_.contains(&device)) buffers_.emplace(&device, device.NewBuffer(bytes_, label_));
  };
  for (const NDArray& array : arrays) {
    const ArrayState& state = StateOf(array);
    if (state.spec.size() == 0) continue;
    lease(state.device->runtime.cpu);
    if (!state.spec.IsRowMajor()) lease(*state.device);
  }
}

void FileBuffer::WhileReading(absl::FunctionRef<void()> work) const { Hold(false, work); }

void FileBuffer::WhileWriting(absl::FunctionRef<void()> work) const { Hold(true, work); }

void FileBuffer::Hold(bool writes, absl::FunctionRef<void()> work) const {
  AccessesByRuntime accesses;
  for (const NDArray& array : arrays_) {
    const ArrayState& state = StateOf(array);
    const Use use = !writes ? Use::kRead : state.CoversBuffer() ? Use::kOverwrite : Use::kUpdate;
    accesses[&state.device->runtime].push_back({&state.buffer->variable(), use});
  }
  for (const auto& [device, buffer] : buffers_) {
    accesses[&device->runtime].push_back({&buffer->variable(), Use::kOverwrite});
  }
  RunHolding(accesses.begin(), accesses.end(), work);
}

void FileBuffer::Read(const NDArray& array, VisitPiece visit) const {
  DeviceState& device = *StateOf(array).device;
  CutIntoPieces(StateOf(array).View(), bytes_, [&](const TensorView& piece) {
    const std::span<uint8_t> host = OnHost(device, piece);
    const TensorView row_major = RowMajorOn(device, piece);
    if (row_major.data != piece.data) Copy(device, piece, row_major);
    if (row_major.data != host.data()) {
      device.backend->Download(host.data(), row_major.data, host.size());
    }
    visit(host);
  });
}

void FileBuffer::Write(const NDArray& array,
                       absl::FunctionRef<void(std::span<uint8_t>)> fill) const {
  DeviceState& device = *StateOf(array).device;
  CutIntoPieces(StateOf(array).View(), bytes_, [&](const TensorView& piece) {
    const std::span<uint8_t> host = OnHost(device, piece);
    const TensorView row_major = RowMajorOn(device, piece);
    fill(host);
    if (row_major.data != host.data()) {
      device.backend->Upload(row_major.data, host.data(), host.size());
    }
    if (row_major.data != piece.data) Copy(device, row_major, piece);
  });
}

std::span<uint8_t> FileBuffer::OnHost(DeviceState& device, const TensorSpec& piece) const {
  return {reinterpret_cast<uint8_t*>(buffers_.at(&device.runtime.cpu)->data()), piece.bytes()};
}

// The piece itself if it is row-major, or else room for it in its device's buffer.
TensorView FileBuffer::RowMajorOn(DeviceState& device, const TensorView& piece) const {
  if (piece.IsRowMajor()) return piece;
  return {TensorSpec::RowMajor(piece.dtype, piece.shape), buffers_.at(&device)->data()};
}

// Invoke would wait for the variables that this thread holds.
void FileBuffer::Copy(DeviceState& device, const TensorView& from, const TensorView& to) const {
  device.backend->Launch(CopyOp(to.dtype),
                         {.inputs = {&from, 1}, .outputs = {&to, 1}, .label = &label_});
}

}  // namespace tally::internal
