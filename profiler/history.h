#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/profiler/recording.h"

namespace tally::internal {

using Clock = std::chrono::steady_clock;

// One run of a kernel.
struct KernelSpan {
  const Label& label;
  std::string_view op;
  std::string_view device;
  std::thread::id thread;  // None on a GPU, whose kernels share a stream.
  Clock::time_point begin;
  Clock::time_point end;
};

// Collects a Recording until it reaches a limit or the heap runs out, and then counts what it
// drops. Thread-safe.
class History {
 public:
  static constexpr size_t kMaxEvents = size_t{1} << 21;  // 48 MiB.

  void Start();  // Forgets what was there.
  void Stop() { running_ = false; }
  bool running() const { return running_.load(std::memory_order_relaxed); }

  void Add(const KernelSpan& span) noexcept;

  // With `from_before`, the memory was held when the history began, and gets the time 0.
  void AddMemory(std::string_view device, int series, int64_t change, bool from_before) noexcept;

  Recording Snapshot() const;

 private:
  void AddEvent(absl::FunctionRef<void()> add) noexcept;
  bool HasRoom(size_t events);
  int DeviceNumber(std::string_view device);
  int TrackNumber(int device, std::thread::id thread);
  int SiteNumber(const KernelSpan& span, int device);  // -1 if there is no room for it.

  std::atomic<bool> running_ = false;
  mutable tbb::spin_mutex mutex_;
  Clock::time_point start_;
  size_t events_ = 0;
  Recording recording_;
  std::vector<std::pair<int, std::thread::id>> tracks_;
  std::unordered_map<size_t, int> sites_;  // By hash; one that collides takes the next.
};

}  // namespace tally::internal
