// What a Runtime and a Device are handles to.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "tally/backend/backend.h"
#include "tally/base/guards.h"
#include "tally/base/random_key.h"
#include "tally/engine/fork.h"
#include "tally/engine/scheduler.h"
#include "tally/ndarray/device.h"
#include "tally/ndarray/object_registry.h"
#include "tally/ndarray/policy.h"
#include "tally/ndarray/runtime.h"
#include "tally/profiler/history.h"
#include "tally/storage/buffer.h"

namespace tally::internal {

// Gives each random operator a sequence of its own when it is called, so the numbers do not depend
// on when, or on how many threads, its kernel runs. Thread-safe.
class RandomSource {
 public:
  explicit RandomSource(uint64_t seed) : next_{.seed = seed} {}

  void Seed(uint64_t seed) { Restore({.seed = seed}); }

  // To what Peek gave.
  void Restore(RandomKey next) {
    const std::scoped_lock lock(mutex_);
    next_ = next;
  }

  RandomKey Peek() {
    const std::scoped_lock lock(mutex_);
    return next_;
  }

  // A replay could not repeat what host code does with a key.
  RandomKey Draw() {
    if (context.tracer != nullptr) context.tracer->MakeSingleUse();
    const std::scoped_lock lock(mutex_);
    return {next_.seed, next_.stream++};
  }

 private:
  RuntimeMutex<> mutex_;
  RandomKey next_;
};

struct DeviceState {
  DeviceState(RuntimeState& runtime, std::string name, Target target,
              std::unique_ptr<Backend> backend);

  // Both keep the whole runtime alive. While this thread traces, a buffer is a placeholder.
  Device Handle();
  std::shared_ptr<Buffer> NewBuffer(size_t bytes, const Label& label,
                                    const LedgerParts& parts = nullptr, PackedShape shape = {});

  // Whether the thread that calls a ready kernel should launch it. On a GPU that takes no longer
  // than pushing it would.
  bool PrefersCaller(int64_t cost) const;

  // Whether its tasks end before their kernels have run, and so before their indices are checked.
  bool runs_ahead() const;

  RuntimeState& runtime;
  const std::string name;
  const Target target;
  const std::unique_ptr<Backend> backend;
  Pool pool;
  const std::unique_ptr<DeviceDropout> dropout;  // Null unless the runtime's policy has one.
};

// The base of what takes over a runtime's backward passes.
struct BackwardHook {};

// The base of the cache of a captured function.
struct HostCache {};

// Replacements for a Runtime's own parts, for tests. Each may be empty.
struct RuntimeParts {
  std::unique_ptr<Executor> executor;
  std::function<std::unique_ptr<Backend>(std::unique_ptr<Backend>)> wrap_backend;
};

// Shared by a Runtime, its devices and their buffers, and destroyed with the last of them.
struct RuntimeState : std::enable_shared_from_this<RuntimeState> {
  static std::shared_ptr<RuntimeState> Create(const RuntimeOptions& options, RuntimeParts parts);

  DeviceState& Gpu(int index);          // Starts it at its first use.
  std::vector<DeviceState*> Gpus();     // Those that have been started.
  std::vector<DeviceState*> Devices();  // The CPU, then those.
  void SynchronizeGpus();

  const uint64_t id;  // From 1. Unlike an address, it is never reused.
  const RuntimeOptions options;
  const Policy& policy;
  const decltype(RuntimeParts::wrap_backend) wrap_backend;
  History history;
  ObjectRegistry registry;
  Scheduler scheduler;
  Engine engine;
  Profiler profiler;
  RandomSource random;
  std::atomic<uint64_t> tape_clock = 0;
  Guarded<BackwardHook*> backward_hook;
  RuntimeMutex<> graph_caches_mutex;
  std::vector<std::weak_ptr<HostCache>> graph_caches;  // Those that have had one of its graphs.
  DeviceState cpu;

 private:
  RuntimeState(const RuntimeOptions& options, RuntimeParts parts);

  RuntimeMutex<> gpus_mutex_;
  std::map<int, DeviceState> gpus_;
};

inline bool DeviceState::PrefersCaller(int64_t cost) const {
  return runtime.options.dry_run || target.is_gpu ||
         runtime.scheduler.executor().PrefersCaller(cost);
}

inline bool DeviceState::runs_ahead() const { return target.is_gpu && !runtime.options.dry_run; }

// For a report of `runtime`'s profiler. Throws InvalidArgument for a device of another runtime.
const Pool& PoolOf(const RuntimeState& runtime, const Device& device);

}  // namespace tally::internal
