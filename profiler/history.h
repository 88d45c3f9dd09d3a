#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <deque>
#include <mutex>
#include <string_view>
#include <thread>
#include <vector>

#include "tally/base/label.h"
#include "tally/profiler/operator_time.h"

namespace tally::internal {

using Clock = std::chrono::steady_clock;

// One run of a kernel. The texts live as long as the runtime.
struct KernelSpan {
  Label label;
  std::string_view op;
  std::string_view device;
  std::thread::id thread;  // None on a GPU, whose kernels share a stream.
  Clock::time_point begin;
  Clock::time_point end;
};

// What happened between the profiler's Start and Stop, up to a limit. Thread-safe.
class History {
 public:
  static constexpr size_t kMaxEvents = size_t{1} << 20;

  void Start();  // Forgets what was there.
  void Stop() { running_ = false; }
  bool running() const { return running_.load(std::memory_order_relaxed); }

  void Add(KernelSpan span);

  // For each node, the longest total first.
  std::vector<OperatorTime> OperatorTimes() const;

 private:
  std::atomic<bool> running_ = false;
  mutable std::mutex mutex_;
  std::deque<KernelSpan> spans_;
};

}  // namespace tally::internal
