#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/base/label.h"

namespace tally::internal {

// What happened between the profiler's Start and Stop. Times are nanoseconds from Start.
struct Recording {
  // A node, as one of its operators ran it on one device.
  struct Site {
    Label label;
    std::string op;
    int device = 0;
  };
  struct Kernel {
    int64_t begin = 0;
    int64_t end = 0;
    int site = 0;
    int track = 0;
  };
  // From this time on, a device has `change` more bytes in one series.
  struct MemoryChange {
    int64_t time = 0;
    int64_t change = 0;
    int device = 0;
    int series = 0;  // A Role's live bytes, or kReserved.
  };
  static constexpr int kReserved = kRoleCount;
  static constexpr int kSeriesCount = kRoleCount + 1;

  std::vector<std::string> devices;
  std::vector<std::string> tracks;  // A CPU's threads and a GPU's stream.
  std::vector<Site> sites;
  std::deque<Kernel> kernels;       // In the order in which they were reported.
  std::deque<MemoryChange> memory;  // In the order of time, for each device.
  uint64_t dropped = 0;             // Events after those that were kept.
};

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

  // Calls `read` with the recording, which is too large to copy. New events wait meanwhile.
  auto Read(const auto& read) const {
    const std::scoped_lock lock(mutex_);
    return read(recording_);
  }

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
