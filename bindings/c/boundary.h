// What each function of the C API does on its way in and out.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "bindings/c/handle_table.h"
#include "tally/base/message.h"
#include "tally/c_api.h"
#include "tally/ndarray/ndarray.h"
#include "tally/ndarray/runtime.h"
#include "tally/nn/optimizer.h"
#include "tally/nn/sequential.h"

namespace tally::internal {

// Runs `body` with this thread's source line and recording mode, and turns whatever it throws into
// a status and a message.
TallyStatus ApiCall(absl::FunctionRef<void()> body) noexcept;

// A handler that calls `callback`, which can then use nothing but TallyRelease.
MemoryPressureHandler HandlerFor(TallyPressureCallback callback, void* context);

template <typename T>
T* NonNull(T* pointer, std::string_view argument) {
  if (pointer == nullptr) Reject("the argument '", argument, "' is null");
  return pointer;
}

template <typename T>
std::span<T> ElementsOf(T* first, size_t count, std::string_view argument) {
  return {count == 0 ? first : NonNull(first, argument), count};
}

struct RuntimeOnDevice {
  RuntimeOnDevice(const RuntimeOptions& options, bool use_gpu, int gpu_index)
      : runtime(options), device(use_gpu ? runtime.gpu(gpu_index) : runtime.cpu()) {}

  Runtime runtime;
  const Device device;
};

constexpr HandleKind KindFor(const RuntimeOnDevice* /*type*/) { return HandleKind::kRuntime; }
constexpr HandleKind KindFor(const NDArray* /*type*/) { return HandleKind::kArray; }
constexpr HandleKind KindFor(const nn::Sequential* /*type*/) { return HandleKind::kNet; }
constexpr HandleKind KindFor(const nn::Optimizer* /*type*/) { return HandleKind::kOptimizer; }

template <typename T>
std::shared_ptr<T> Lookup(TallyHandle handle) {
  return std::static_pointer_cast<T>(FindHandle(KindFor(static_cast<T*>(nullptr)), handle));
}

template <typename T>
TallyHandle NewHandle(const std::shared_ptr<T>& object) {
  return AddHandle(KindFor(object.get()), object);
}

inline TallyHandle NewHandle(NDArray array) {
  return NewHandle(std::make_shared<NDArray>(std::move(array)));
}

// An ApiCall that gives a handle to what `make` returns.
template <typename Make>
TallyStatus ApiCreate(TallyHandle* result, Make make) {
  return ApiCall([&] {
    NonNull(result, "result");
    *result = NewHandle(make());
  });
}

}  // namespace tally::internal
