// What each function of the C API does on its way in and out.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "bindings/c/handle_table.h"
#include "tally/base/message.h"
#include "tally/c_api.h"
#include "tally/imperative/record.h"
#include "tally/ndarray/ndarray.h"
#include "tally/ndarray/runtime.h"

namespace tally::internal {

// Runs `body` with this thread's source line, and turns whatever it throws into a status and a
// message.
TallyStatus ApiCall(absl::FunctionRef<void()> body) noexcept;

// Keeps other threads from the tape and the gradients of a device, which have no lock of their own.
// Hold one at most, and take it after any net's mutex.
[[nodiscard]] std::unique_lock<std::mutex> LockTape(const DeviceState* device);
[[nodiscard]] std::unique_lock<std::mutex> LockTape(const NDArray& array);

// While one lives, operators on the device of `operand` are recorded if this thread has asked for
// that.
class OperatorTurn {
 public:
  [[nodiscard]] explicit OperatorTurn(const NDArray& operand);

 private:
  ModeGuard mode_;
  std::unique_lock<std::mutex> tape_;
};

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

struct SharedNet;
struct OptimizerOfNet;

constexpr HandleKind KindFor(const RuntimeOnDevice* /*type*/) { return HandleKind::kRuntime; }
constexpr HandleKind KindFor(const NDArray* /*type*/) { return HandleKind::kArray; }
constexpr HandleKind KindFor(const SharedNet* /*type*/) { return HandleKind::kNet; }
constexpr HandleKind KindFor(const OptimizerOfNet* /*type*/) { return HandleKind::kOptimizer; }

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
