#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tally/backend/backend.h"
#include "tally/engine/scheduler.h"
#include "tally/ndarray/random_source.h"
#include "tally/ndarray/runtime.h"
#include "tally/storage/buffer.h"

namespace tally::internal {

// Replacements for a Runtime's own parts, for tests. Each may be empty.
struct RuntimeParts {
  std::unique_ptr<Executor> executor;
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> wrap_backend;
};

struct DeviceState {
  DeviceState(RuntimeState& runtime, std::string name, std::unique_ptr<Backend> backend);

  // Both keep the whole runtime alive. While this thread traces, a buffer is a placeholder.
  Device Handle();
  std::shared_ptr<Buffer> NewBuffer(size_t bytes, const Label& label,
                                    const LedgerParts& parts = nullptr);

  RuntimeState& runtime;
  const std::string name;
  const std::unique_ptr<Backend> backend;
  Pool pool;
};

// Shared by a Runtime, its devices and their buffers, and destroyed with the last of them.
struct RuntimeState : std::enable_shared_from_this<RuntimeState> {
  static std::shared_ptr<RuntimeState> Create(const RuntimeOptions& options, RuntimeParts parts);

  const RuntimeOptions options;
  Scheduler scheduler;
  Engine engine;
  Profiler profiler;
  RandomSource random;
  std::atomic<uint64_t> tape_clock = 0;
  DeviceState cpu;

 private:
  RuntimeState(const RuntimeOptions& options, RuntimeParts parts);
};

}  // namespace tally::internal
