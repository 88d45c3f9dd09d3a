// Reads arrays into the host's memory. It takes nothing from a pool, so looking at a value never
// changes a profile.

#include "tally/ndarray/host_access.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <span>
#include <type_traits>
#include <vector>

#include "tally/base/guards.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/ndarray/array_state.h"
#include "tally/ndarray/spans.h"

namespace tally::internal {
namespace {

// Runs `read` once the array's values are written.
void WhenWritten(const ArrayState& array, absl::FunctionRef<void()> read) {
  const Access access{&array.buffer->variable(), Use::kRead};
  array.device->runtime.scheduler.Run(read, {&access, 1});
}

struct ReadAxis {
  int64_t size;
  int64_t stride;        // In bytes.
  int64_t index_stride;  // In the row-major result.
};

using ReadAxes = SmallVector<ReadAxis, Shape::kMaxRank>;

// Leaves out axes of one element, whose strides mean nothing. `spec` is not empty.
ReadAxes ReadAxesOf(const TensorSpec& spec) {
  const auto element_bytes = static_cast<int64_t>(SizeOf(spec.dtype));
  ReadAxes axes;
  int64_t index_stride = spec.size();
  for (int axis = 0; axis < spec.shape.rank(); ++axis) {
    if (spec.shape[axis] == 1) continue;
    index_stride /= spec.shape[axis];
    axes.push_back({spec.shape[axis], spec.strides[axis] * element_bytes, index_stride});
  }
  return axes;
}

// Calls `visit` with each element's offset and index, which start from those given.
template <typename Visit>
void ForEachOffset(std::span<const ReadAxis> axes, int64_t offset, int64_t index,
                   const Visit& visit) {
  if (axes.empty()) return visit(offset, index);
  const ReadAxis axis = axes.front();
  for (int64_t i = 0; i < axis.size; ++i, offset += axis.stride, index += axis.index_stride) {
    if (axes.size() == 1) {
      visit(offset, index);
    } else {
      ForEachOffset(axes.subspan(1), offset, index, visit);
    }
  }
}

// Calls `visit` with each element's address on the host and its row-major index.
template <typename Visit>
void ReadElements(const ArrayState& array, const Visit& visit) {
  WhenWritten(array, [&] {
    const std::byte* const data = array.data();
    if (array.device->target.is_gpu) {
      const auto download = [&](void* host, size_t offset, size_t bytes) {
        array.device->backend->Download(host, data + offset, bytes);
      };
      DownloadInPieces(array.spec, download, visit);
    } else if (array.spec.size() > 0) {
      ForEachOffset(ReadAxesOf(array.spec), 0, 0,
                    [&](int64_t offset, int64_t index) { visit(data + offset, index); });
    }
  });
}

// `values` is a pointer to T, or an iterator of std::vector<bool>.
template <typename T, typename Output>
void ReadValues(const ArrayState& array, Output values) {
  if constexpr (std::is_pointer_v<Output>) {
    if (array.spec.dtype == kDTypeOf<T> && array.spec.IsRowMajor()) {
      return WhenWritten(array, [&] {
        array.device->backend->Download(values, array.data(), array.spec.ExtentBytes());
      });
    }
  }
  constexpr bool kFloating = std::is_floating_point_v<T>;
  using Wide = std::conditional_t<kFloating, double, int64_t>;
  if (!kFloating && IsFloating(array.spec.dtype)) {
    Reject(array.name.view(), " holds ", array.spec.dtype, ", so it cannot be read as ",
           kDTypeOf<T>, "; Cast it first");
  }
  Wide misfit = 0;  // Every type holds 0.
  VisitDType(array.spec.dtype, [&]<typename Stored>() {
    ReadElements(array, [&](const std::byte* element, int64_t index) {
      Stored stored;
      std::memcpy(&stored, element, sizeof stored);
      using Number = std::conditional_t<std::is_same_v<Stored, BFloat16>, float, Stored>;
      const auto wide = static_cast<Wide>(static_cast<Number>(stored));
      const auto value = static_cast<T>(wide);
      values[index] = value;
      if (!kFloating && misfit == 0 && static_cast<Wide>(value) != wide) misfit = wide;
    });
  });
  if (misfit != 0) {
    Reject(array.name.view(), " holds ", misfit, ", which cannot be read as ", kDTypeOf<T>);
  }
}

}  // namespace

void RequireCount(size_t count, const Shape& shape) {
  if (std::ranges::count(shape.dims(), -1) > 0) Reject("shape ", shape, " has a negative size");
  if (count != static_cast<size_t>(shape.num_elements())) {
    Reject("the span has ", count, " elements, but shape ", shape, " holds ", shape.num_elements());
  }
}

void RequireReadable(const ArrayState& array) {
  if (array.device->runtime.options.dry_run) {
    Reject(array.name.view(), " cannot be read in a dry run, which computes no values; skip the ",
           "read where Runtime::dry_run() is true");
  }
  if (context.tracer != nullptr) {
    Reject(array.name.view(), " cannot be read inside a captured function or hybridized block, ",
           "which runs once and without values; return the array, and read it after the call");
  }
  array.buffer->RequireInReach();
}

template <typename T>
void ReadInto(const NDArray& array, std::span<T> values) {
  WithHeapErrors([&] {
    const ArrayState& state = StateOf(array);
    RequireCount(values.size(), state.spec.shape);
    RequireReadable(state);
    ReadValues<T>(state, values.data());
  });
}

template void ReadInto(const NDArray&, std::span<float>);
template void ReadInto(const NDArray&, std::span<double>);
template void ReadInto(const NDArray&, std::span<int32_t>);
template void ReadInto(const NDArray&, std::span<int64_t>);
template void ReadInto(const NDArray&, std::span<uint8_t>);
template void ReadInto(const NDArray&, std::span<bool>);

void DownloadInPieces(const TensorSpec& spec,
                      absl::FunctionRef<void(void* host, size_t offset, size_t bytes)> download,
                      absl::FunctionRef<void(const std::byte* element, int64_t index)> visit) {
  constexpr int64_t kPieceBytes = int64_t{1} << 20;
  constexpr int64_t kGapBytes = int64_t{32} << 10;  // Crossing less is cheaper than another copy.
  if (spec.size() == 0) return;

  // In the order of memory, the innermost axes that have no large gap form a block.
  ReadAxes axes = ReadAxesOf(spec);
  std::ranges::sort(axes, std::greater(), &ReadAxis::stride);
  size_t outer = axes.size();
  auto block_bytes = static_cast<int64_t>(SizeOf(spec.dtype));
  for (; outer > 0 && axes[outer - 1].stride - block_bytes <= kGapBytes; --outer) {
    block_bytes += (axes[outer - 1].size - 1) * axes[outer - 1].stride;
  }

  std::vector<std::byte> piece(std::min(block_bytes, kPieceBytes));
  int64_t begin = 0;
  int64_t end = 0;
  const std::span<const ReadAxis> all(axes);
  ForEachOffset(all.first(outer), 0, 0, [&](int64_t block, int64_t first_index) {
    ForEachOffset(all.subspan(outer), block, first_index, [&](int64_t offset, int64_t index) {
      if (offset < begin || offset >= end) {
        begin = offset;
        end = std::min(offset + kPieceBytes, block + block_bytes);
        download(piece.data(), begin, end - begin);
      }
      visit(&piece[offset - begin], index);
    });
  });
}

template <typename T>
std::vector<T> ReadVector(const NDArray& array) {
  return WithHeapErrors([&] {
    const ArrayState& state = StateOf(array);
    RequireReadable(state);
    std::vector<T> values(state.spec.size());
    if constexpr (std::is_same_v<T, bool>) {  // std::vector<bool> packs its bits.
      ReadValues<T>(state, values.begin());
    } else {
      ReadValues<T>(state, values.data());
    }
    return values;
  });
}

template <typename T>
T ReadItem(const NDArray& array) {
  if (array.shape().num_elements() != 1) {
    Reject("Item needs exactly one element, but ", array.name(), " has shape ", array.shape());
  }
  T value{};
  ReadInto(array, std::span(&value, 1));
  return value;
}

template std::vector<float> ReadVector(const NDArray&);
template std::vector<double> ReadVector(const NDArray&);
template std::vector<int32_t> ReadVector(const NDArray&);
template std::vector<int64_t> ReadVector(const NDArray&);
template std::vector<uint8_t> ReadVector(const NDArray&);
template std::vector<bool> ReadVector(const NDArray&);
template float ReadItem(const NDArray&);
template double ReadItem(const NDArray&);
template int32_t ReadItem(const NDArray&);
template int64_t ReadItem(const NDArray&);
template uint8_t ReadItem(const NDArray&);
template bool ReadItem(const NDArray&);

}  // namespace tally::internal
