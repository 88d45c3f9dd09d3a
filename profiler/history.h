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
#include "tally/base/owner_label.h"
#include "tally/base/phase.h"
#include "tally/profiler/ledger.h"
#include "tally/profiler/stage_memory.h"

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
  // What leases have in common. The node that saves one is listed so too, with no bytes.
  struct Owner : LedgerPart {
    LedgerParts parts;
  };
  struct MemoryEvent {
    enum class Kind : uint8_t {
      kReserve,   // The pool holds `subject` more bytes.
      kLease,     // Of owner `subject`. Owner `detail`, unless that is -1, has saved it.
      kRelease,   // Of the lease that event `subject` began.
      kHandOver,  // The same, where the next event leases that memory under a new label.
      kReplay,    // Of stage `detail`. Its buffers' leases begin at `shared_leases[subject]`.
      kMark,      // Of a phase that may lease nothing.
    };

    int64_t time = 0;
    int64_t subject = 0;
    int detail = -1;
    uint8_t device = 0;
    Kind kind = Kind::kMark;
    Phase phase = Phase::kNone;
    bool from_before = false;  // It tells what was held at Start, and has the time 0.
  };
  struct Resident {
    int64_t time = 0;
    size_t bytes = 0;
  };

  std::vector<std::string> devices;
  std::vector<std::string> tracks;  // A CPU's threads and a GPU's stream.
  std::vector<Site> sites;
  std::deque<Kernel> kernels;      // In the order in which they were reported.
  std::deque<MemoryEvent> memory;  // In the order of time.
  std::vector<Owner> owners;
  std::vector<StageMemory> stages;
  std::deque<int> shared_leases;
  std::vector<Resident> resident;  // Samples of the process's memory.
  uint64_t dropped = 0;            // Events after those that were kept.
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

  void Start(bool samples_resident = false);  // Forgets what was there.
  void Stop() { running_ = false; }
  bool running() const { return running_.load(std::memory_order_relaxed); }

  void Add(const KernelSpan& span) noexcept;

  // A device's pool calls these, under its lock. With `from_before`, the memory was held when the
  // history began. Each lease is noted in its row, by which the later calls know it.
  void AddReserved(std::string_view device, int64_t change, bool from_before = false) noexcept;
  void AddLease(std::string_view device, LedgerRow& row, bool from_before = false) noexcept;
  void AddRelabel(std::string_view device, LedgerRow& row) noexcept;
  void AddRelease(std::string_view device, const LedgerRow& row) noexcept;
  void AddMark(std::string_view device) noexcept;

  // The first node that saves a lease is the one whose backward pass frees it.
  void NoteSaved(const LedgerRow& row, const Label& node) noexcept;

  // `stage` is a number that no other stage has. Each is described once.
  void AddReplay(std::string_view device, uint64_t stage, absl::FunctionRef<StageMemory()> describe,
                 absl::FunctionRef<const LedgerRow&(int buffer)> row_of) noexcept;

  // Calls `read` with the recording, which is too large to copy. New events wait meanwhile.
  auto Read(const auto& read) const {
    const std::scoped_lock lock(mutex_);
    return read(recording_);
  }

 private:
  using Kind = Recording::MemoryEvent::Kind;

  void AddEvent(absl::FunctionRef<void()> add) noexcept;
  Recording::MemoryEvent& Append(std::string_view device, Kind kind, bool from_before = false);
  void AppendLease(std::string_view device, LedgerRow& row, bool from_before);
  bool IsLease(int event) const;
  void SampleResident(int64_t time);
  bool HasRoom(size_t events);
  int DeviceNumber(std::string_view device);
  int TrackNumber(int device, std::thread::id thread);

  // These return -1 if there is no room for a new one.
  int SiteNumber(const KernelSpan& span, int device);
  int OwnerNumber(const Label& label, const LedgerRow& row);

  std::atomic<bool> running_ = false;
  mutable tbb::spin_mutex mutex_;
  Clock::time_point start_;
  size_t events_ = 0;
  int64_t next_sample_ = INT64_MAX;
  Recording recording_;
  std::vector<std::pair<int, std::thread::id>> tracks_;
  std::unordered_map<size_t, int> sites_;     // By hash; one that collides takes the next.
  std::unordered_map<size_t, int> owners_;    // Likewise.
  std::unordered_map<uint64_t, int> stages_;  // By the number that AddReplay is given.
};

}  // namespace tally::internal
