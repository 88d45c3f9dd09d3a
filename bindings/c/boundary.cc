#include "bindings/c/boundary.h"

#include <algorithm>
#include <array>
#include <exception>
#include <functional>
#include <mutex>
#include <new>
#include <set>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/hash/hash.h"
#include "tally/base/context.h"
#include "tally/base/source_line.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {
namespace {

// It has no destructor, so it still works in an exit handler, and reporting needs no heap.
struct ApiThread {
  std::array<char, 4096> error{};
  SourceLine source;
  bool recording = false;
  bool under_pressure = false;
};

thread_local constinit ApiThread api_thread;

TallyStatus Fail(TallyStatus status, std::string_view message) {
  size_t size = std::min(message.size(), api_thread.error.size() - 1);
  const auto continues_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  while (size > 0 && size < message.size() && continues_character(message[size])) --size;
  api_thread.error[message.copy(api_thread.error.data(), size)] = '\0';
  return status;
}

TallyStatus StatusOf(absl::FunctionRef<void()> body) noexcept {
  try {
    body();
    return kTallyOk;
  } catch (const InvalidHandle& error) {
    return Fail(kTallyInvalidHandle, error.what());
  } catch (const InvalidArgument& error) {
    return Fail(kTallyInvalidArgument, error.what());
  } catch (const OutOfMemory& error) {
    return Fail(kTallyOutOfMemory, error.what());
  } catch (const IoError& error) {
    return Fail(kTallyIoError, error.what());
  } catch (const std::bad_alloc&) {
    return Fail(kTallyOutOfMemory, "the heap is out of memory");
  } catch (const std::exception& error) {
    return Fail(kTallyError, error.what());
  } catch (...) {
    return Fail(kTallyError, "a callback threw an exception");
  }
}

// A label only points to its file's name, so that is kept for ever. The limits are for a program
// that makes names up.
const char* LastingFileName(std::string_view path) {
  constexpr size_t kMaxNames = 4096;
  constexpr size_t kMaxNameBytes = 255;
  static std::mutex mutex;
  static auto& names = *new std::set<std::string, std::less<>>;

  const std::string_view name = path.substr(path.rfind('/') + 1);
  const std::scoped_lock lock(mutex);
  if (const auto known = names.find(name); known != names.end()) return known->c_str();
  if (names.size() == kMaxNames || name.size() > kMaxNameBytes) return "(unlisted)";
  return names.emplace(name).first->c_str();
}

}  // namespace

TallyStatus ApiCall(absl::FunctionRef<void()> body) noexcept {
  return StatusOf([&] {
    // The thread is then in the middle of an operator.
    if (api_thread.under_pressure) Reject("a pressure callback may call only TallyRelease");
    const SourceLine line = api_thread.source;
    const Override source(context.source_line, &line);
    body();
  });
}

std::unique_lock<std::mutex> LockTape(const DeviceState* device) {
  // Two devices seldom share one, and then only lose time.
  static constinit std::array<std::mutex, 256> mutexes;
  return std::unique_lock(mutexes[absl::HashOf(device) % mutexes.size()]);
}

std::unique_lock<std::mutex> LockTape(const NDArray& array) {
  return LockTape(StateOf(array).device);
}

OperatorTurn::OperatorTurn(const NDArray& operand)
    : mode_({.recording = api_thread.recording, .training = api_thread.recording}) {
  if (api_thread.recording) tape_ = LockTape(operand);
}

MemoryPressureHandler HandlerFor(TallyPressureCallback callback, void* context) {
  if (callback == nullptr) return nullptr;
  return [=](size_t requested_bytes, int attempt) {
    api_thread.under_pressure = true;
    const absl::Cleanup leave = [] { api_thread.under_pressure = false; };
    return callback(requested_bytes, attempt, context);
  };
}

// A function with C linkage is the same one in every namespace.
extern "C" {

const char* TallyLastError() { return api_thread.error.data(); }

bool TallySetRecording(bool recording) { return std::exchange(api_thread.recording, recording); }

TallyStatus TallySetSource(const char* file, int32_t line) {
  return ApiCall([&] {
    NonNull(file, "file");
    api_thread.source = line > 0 ? SourceLine(LastingFileName(file), line) : SourceLine();
  });
}

TallyStatus TallyRetain(TallyHandle handle, TallyHandle* result) {
  return ApiCall([&] {
    NonNull(result, "result");
    *result = CopyHandle(handle);
  });
}

TallyStatus TallyRelease(TallyHandle handle) {
  return StatusOf([&] { RemoveHandle(handle); });
}

TallyStatus TallyScopeEnter() {
  return ApiCall([] { EnterHandleScope(); });
}

TallyStatus TallyScopeExit() {
  return ApiCall([] { ExitHandleScope(); });
}

TallyStatus TallyScopeMoveOut(TallyHandle handle) {
  return ApiCall([&] { MoveHandleOut(handle); });
}

}  // extern "C"

}  // namespace tally::internal
