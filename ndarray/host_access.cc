// Reads arrays into the host's memory. It takes nothing from a pool, so looking at a
// value never changes a profile.

#include <array>
#include <cstring>
#include <type_traits>
#include <vector>

#include "tally/base/message.h"
#include "tally/ndarray/array_state.h"
#include "tally/base/guards.h"

namespace tally {
namespace internal {
namespace {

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

void Download(const ArrayState& array, void* host) {
  const Access access{&array.buffer->variable(), Use::kRead};
  array.device->runtime.scheduler.Run(
      [&] { array.device->backend->Download(host, array.View().data, array.spec.ExtentBytes()); },
      {&access, 1});
}

// Calls `visit` with each element's offset, in row-major order.
template <typename Visit>
void ForEachOffset(const TensorSpec& spec, Visit visit) {
  std::array<int64_t, Shape::kMaxRank> index{};
  int64_t offset = 0;
  for (int64_t left = spec.size(); left > 0; --left) {
    visit(offset);
    for (int axis = spec.shape.rank() - 1; axis >= 0; --axis) {
      offset += spec.strides[axis];
      if (++index[axis] < spec.shape[axis]) break;
      offset -= std::exchange(index[axis], 0) * spec.strides[axis];
    }
  }
}

// Every value fits a double or an int64_t, so these two are the only forms that need gathering.
template <typename Wide>
std::vector<Wide> Gather(const ArrayState& array) {
  std::vector<std::byte> bytes(array.spec.ExtentBytes());
  Download(array, bytes.data());
  std::vector<Wide> values;
  values.reserve(array.spec.size());
  VisitDType(array.spec.dtype, [&]<typename Stored>() {
    ForEachOffset(array.spec, [&](int64_t offset) {
      Stored value;
      std::memcpy(&value, &bytes[offset * sizeof(Stored)], sizeof(Stored));
      values.push_back(static_cast<Wide>(value));
    });
  });
  return values;
}

template <typename T>
std::vector<T> ReadConverted(const ArrayState& array) {
  if constexpr (std::is_floating_point_v<T>) {
    const std::vector<double> values = Gather<double>(array);
    return {values.begin(), values.end()};
  } else {
    if (IsFloating(array.spec.dtype)) {
      Reject(array.name.view(), " holds ", array.spec.dtype, ", so it cannot be read as ",
             kDTypeOf<T>, "; Cast it first");
    }
    const std::vector<int64_t> values = Gather<int64_t>(array);
    for (const int64_t value : values) {
      if (static_cast<int64_t>(static_cast<T>(value)) != value) {
        Reject(array.name.view(), " holds ", value, ", which cannot be read as ", kDTypeOf<T>);
      }
    }
    return {values.begin(), values.end()};
  }
}

}  // namespace

}  // namespace internal

template <Element T>
std::vector<T> NDArray::ToVector() const {
  const internal::ArrayState& state = internal::StateOf(*this);
  internal::RequireReadable(state);
  if constexpr (!std::is_same_v<T, bool>) {  // std::vector<bool> packs its bits.
    if (state.spec.dtype == internal::kDTypeOf<T> && state.spec.IsRowMajor()) {
      std::vector<T> values(state.spec.size());
      internal::Download(state, values.data());
      return values;
    }
  }
  return internal::ReadConverted<T>(state);
}

template <Element T>
T NDArray::Item() const {
  if (shape().num_elements() != 1) {
    internal::Reject("Item needs exactly one element, but ", name(), " has shape ", shape());
  }
  return ToVector<T>().front();
}

template std::vector<float> NDArray::ToVector() const;
template std::vector<double> NDArray::ToVector() const;
template std::vector<int32_t> NDArray::ToVector() const;
template std::vector<int64_t> NDArray::ToVector() const;
template std::vector<uint8_t> NDArray::ToVector() const;
template std::vector<bool> NDArray::ToVector() const;
template float NDArray::Item() const;
template double NDArray::Item() const;
template int32_t NDArray::Item() const;
template int64_t NDArray::Item() const;
template uint8_t NDArray::Item() const;
template bool NDArray::Item() const;

}  // namespace tally
