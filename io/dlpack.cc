// Arrays from and to DLPack's tensors.

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <utility>
#include <vector>

#include "tally/base/heap.h"
#include "tally/imperative/invoke.h"
#include "tally/ndarray/borrow.h"
#include "tally/ndarray/host_access.h"

namespace tally {
namespace internal {
namespace {

constexpr uint8_t kDlpackBool = 6;  // kDLBool, which older headers lack.

DLDataType DlpackTypeOf(DType dtype) {
  return VisitDType(dtype, []<typename T>() {
    const int code = std::same_as<T, bool>       ? int{kDlpackBool}
                     : std::same_as<T, BFloat16> ? int{kDLBfloat}
                     : std::floating_point<T>    ? int{kDLFloat}
                     : std::is_signed_v<T>       ? int{kDLInt}
                                                 : int{kDLUInt};
    return DLDataType{static_cast<uint8_t>(code), 8 * sizeof(T), 1};
  });
}

DType DTypeOfDlpack(DLDataType type) {
  using enum DType;
  for (const DType dtype : {kFloat32, kFloat64, kBFloat16, kInt32, kInt64, kUInt8, kBool}) {
    const DLDataType known = DlpackTypeOf(dtype);
    if (type.code == known.code && type.bits == known.bits && type.lanes == 1) return dtype;
  }
  Reject("the tensor's type has code ", int{type.code}, ", ", int{type.bits}, " bits and ",
         type.lanes,
         " lanes; convert it to float32, float64, bfloat16, int32, int64, uint8 or bool");
}

void RequireDlpackDevice(DLDevice place, const DeviceState& device) {
  const bool on_host = place.device_type == kDLCPU || place.device_type == kDLCUDAHost;
  const bool on_gpu = place.device_type == kDLCUDA || place.device_type == kDLCUDAManaged;
  if (!on_host && !on_gpu) {
    Reject("the tensor's device has type ", static_cast<int>(place.device_type),
           "; move it to the CPU or a CUDA device");
  }
  if (on_gpu != device.target.is_gpu || (on_gpu && place.device_id != device.target.index)) {
    Reject("the tensor is on ", on_gpu ? Message("gpu", place.device_id) : "cpu", ", not on ",
           device.name, "; take it there, and move it with To");
  }
}

// A tensor as seen from its lowest address, with no negative stride.
struct DlpackLayout {
  TensorSpec spec;
  std::byte* lowest = nullptr;
  std::array<bool, Shape::kMaxRank> reversed{};
};

DlpackLayout LayoutOfDlpack(const DLTensor& tensor) {
  constexpr int64_t kMostElements = int64_t{1} << 56;  // As for a shape.
  if (tensor.ndim < 0 || tensor.ndim > Shape::kMaxRank) {
    Reject("the tensor has ", tensor.ndim, " axes, but an array has 0 to ", Shape::kMaxRank);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) Reject("the tensor's shape is null");
  const Shape shape(std::span<const int64_t>(tensor.shape, tensor.ndim));
  RequireKnownSizes(shape);
  DlpackLayout layout{.spec = TensorSpec::RowMajor(DTypeOfDlpack(tensor.dtype), shape)};
  if (shape.num_elements() == 0) return layout;

  int64_t before = 0;  // Elements of memory, before the first of the tensor.
  for (int axis = 0; tensor.strides != nullptr && axis < shape.rank(); ++axis) {
    if (shape[axis] == 1) continue;  // Producers put anything there.
    const int64_t stride = tensor.strides[axis];
    if (const int64_t most = kMostElements / (shape[axis] - 1); stride > most || stride < -most) {
      Reject("the tensor's axis ", axis, " of size ", shape[axis], " has stride ", stride,
             ", so it spans more than 2^56 elements");
    }
    layout.spec.strides[axis] = std::abs(stride);
    layout.reversed[axis] = stride < 0;
    if (stride < 0) before -= (shape[axis] - 1) * stride;
  }
  if (tensor.data != nullptr) {
    layout.lowest = static_cast<std::byte*>(tensor.data) + tensor.byte_offset -
                    before * SizeOf(layout.spec.dtype);
  }
  return layout;
}

// Whether each axis steps past all that lies within it, or is broadcast, as those of views do.
bool AreAxesNested(const TensorSpec& spec) {
  const auto axes = AxesInMemoryOrder(spec);
  int64_t extent = 1;
  for (int i = spec.shape.rank(); spec.size() > 0 && i-- > 0;) {
    const int64_t size = spec.shape[axes[i]];
    const int64_t stride = spec.strides[axes[i]];
    if (size == 1 || stride == 0) continue;
    if (stride < extent) return false;
    extent += (size - 1) * stride;
  }
  return true;
}

// No kernel takes such a layout, so the host puts the elements in order.
NDArray CopyOfDlpack(DeviceState& device, const DlpackLayout& layout) {
  const auto result = TensorSpec::RowMajor(layout.spec.dtype, layout.spec.shape);
  if (device.runtime.options.dry_run) return NewArray(device, result, context.op->label());
  if (layout.lowest == nullptr)
    Reject("the address of ", result.dtype, " ", result.shape, " is null");
  const size_t element_bytes = SizeOf(result.dtype);
  std::vector<std::byte> values(result.bytes());
  DownloadInPieces(
      layout.spec,
      [&](void* host, size_t offset, size_t bytes) {
        device.backend->Download(host, layout.lowest + offset, bytes);
      },
      [&](const std::byte* element, int64_t index) {
        int64_t place = index;
        for (int axis = 0; axis < result.shape.rank(); ++axis) {
          if (!layout.reversed[axis]) continue;
          const int64_t size = result.shape[axis];
          place += (size - 1 - 2 * (index / result.strides[axis] % size)) * result.strides[axis];
        }
        std::memcpy(&values[place * element_bytes], element, element_bytes);
      });
  return Uploaded(device, result, values.data());
}

struct DlpackExport {
  NDArray array;
  std::array<int64_t, Shape::kMaxRank> shape{};
  Strides strides{};
  DLManagedTensor tensor{};
};

}  // namespace
}  // namespace internal

NDArray FromDlpack(const Device& device, DLManagedTensor* tensor, const Name& name) {
  using namespace internal;
  return WithHeapErrors([&] {
    const OpScope scope("from_dlpack", name, Role::kData);
    RejectWhileTracing("FromDlpack");
    if (tensor == nullptr) Reject("the tensor is null");
    DeviceState& state = StateOf(device);
    RequireDlpackDevice(tensor->dl_tensor.device, state);
    const DlpackLayout layout = LayoutOfDlpack(tensor->dl_tensor);
    const auto release = [tensor] {
      if (tensor->deleter != nullptr) tensor->deleter(tensor);
    };
    if (std::ranges::count(layout.reversed, true) == 0 && AreAxesNested(layout.spec)) {
      return Borrowed(state, layout.spec, {.data = layout.lowest, .release = release});
    }
    NDArray copy = CopyOfDlpack(state, layout);
    release();
    return copy;
  });
}

DLManagedTensor* ToDlpack(const NDArray& array) {
  using namespace internal;
  return WithHeapErrors([&] {
    const ArrayState& state = StateOf(array);
    RequireReadable(state);
    state.buffer->RequireWritable();  // The tensor could not say that it is read-only.
    // The consumer may write, so this waits for readers too.
    DeviceState& device = *state.device;
    if (const auto failure = device.runtime.scheduler.WaitUntilUnused(state.buffer->variable())) {
      std::rethrow_exception(failure);
    }
    device.backend->Synchronize();

    auto owner = std::make_unique<DlpackExport>();
    owner->array = array.Detach();
    std::ranges::copy(state.spec.shape.dims(), owner->shape.begin());
    owner->strides = state.spec.strides;
    owner->tensor.dl_tensor = {
        .data = state.spec.size() > 0 ? state.data() : nullptr,
        .device = {device.target.is_gpu ? kDLCUDA : kDLCPU, device.target.index},
        .ndim = state.spec.shape.rank(),
        .dtype = DlpackTypeOf(state.spec.dtype),
        .shape = owner->shape.data(),
        .strides = owner->strides.data(),
        .byte_offset = 0};
    owner->tensor.manager_ctx = owner.get();
    owner->tensor.deleter = [](DLManagedTensor* self) {
      delete static_cast<DlpackExport*>(self->manager_ctx);
    };
    return &owner.release()->tensor;
  });
}

}  // namespace tally
