// The executor with threads. One team of numbered workers runs kernels and their parallel loops.
//
// A thread that waits works under the number 0, and the others under 1 and up. Work is published
// before its thread looks for idle workers, and a worker announces that it leaves or sleeps before
// it looks for work a last time. Those atomics are sequentially consistent, so one sees the other.

#include <oneapi/tbb/info.h>
#include <oneapi/tbb/spin_mutex.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "absl/container/fixed_array.h"
#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/engine/exec/affinity.h"
#include "tally/engine/exec/system_limits.h"
#include "tally/engine/exec/thread_source.h"
#include "tally/engine/exec/work_queue.h"
#include "tally/engine/exec/worker_pool.h"
#include "tally/engine/executor.h"

namespace tally::internal {
namespace {

using TeamClock = std::chrono::steady_clock;

constexpr int kMaxThreads = 1024;
constexpr size_t kCacheLine = 64;

// About 15 microseconds of vector work. Less gains nothing from a trip to another thread.
constexpr int64_t kMinCostForWorker = 500'000;

// How long an idle worker spins, which is longer than the serial parts of a training step. Joining
// a loop then takes a fraction of a microsecond; waking up takes as long as a small kernel.
constexpr std::chrono::microseconds kSpinTime{500};

// Then a worker gives its thread back, as other Runtimes and the program's own tasks may need it.
constexpr std::chrono::milliseconds kTimeSlice{10};

int ResolveThreads(int threads) {
  if (threads < 0 || threads > kMaxThreads) {
    Reject("threads is ", threads, ", but must be from 1 to ", kMaxThreads,
           ", or 0 for one per core");
  }
  if (threads != 1) UndoOpenMpBinding();
  if (threads > 0) return threads;
  static const int quota = CpuQuotaUnder("/");
  // Unlike std::thread::hardware_concurrency, this respects the process's affinity mask.
  return std::min(tbb::info::default_concurrency(), quota);
}

// Yields now and then, so that a machine with more threads than cores still gets on.
void Spin(unsigned& spins) {
  constexpr unsigned kSpinsPerYield = 64;
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (++spins % kSpinsPerYield == 0) std::this_thread::yield();
}

// Where a piece of work comes from. Another thread that takes it moves off that core.
struct Origin {
  void Avoid() const {
    if (thread != std::this_thread::get_id()) AvoidCore(core);
  }

  std::thread::id thread = std::this_thread::get_id();
  int core = CurrentCore();
};

// A worker starts on the share of its number, where its cache is warm from the last loop. Then it
// helps with the other shares, so one that comes late delays nobody.
class Loop {
 public:
  Loop(int64_t count, int share_count, absl::FunctionRef<void(int64_t)> body)
      : shares_(share_count), body_(body) {
    for (int i = 0; i < share_count; ++i) {
      shares_[i].next.store(count * i / share_count, std::memory_order_relaxed);
      shares_[i].end = count * (i + 1) / share_count;
    }
  }

  void Work(int number) noexcept try {
    for (size_t i = 0; i < shares_.size(); ++i) {
      Share& share = shares_[(number + i) % shares_.size()];
      while (share.next.load(std::memory_order_relaxed) < share.end) {
        const int64_t index = share.next.fetch_add(1, std::memory_order_relaxed);
        if (index < share.end) body_(index);
      }
    }
  } catch (...) {
    if (!failed_.exchange(true)) failure = std::current_exception();
  }

  const Origin origin;
  std::exception_ptr failure;

 private:
  struct alignas(kCacheLine) Share {
    std::atomic<int64_t> next;
    int64_t end;
  };

  absl::FixedArray<Share, 64> shares_;
  const absl::FunctionRef<void(int64_t)> body_;
  std::atomic<bool> failed_ = false;
};

// Shows one loop to the workers. The loop lives on its leader's stack, so a helper counts itself
// before it reads the pointer, and the leader stays until the pointer is null and the count is 0.
struct alignas(kCacheLine) LoopSlot {
  static constexpr int kNobody = -1;

  bool Open(Loop& opened, int number) {
    int expected = kNobody;
    if (!leader.compare_exchange_strong(expected, number)) return false;
    loop = &opened;
    return true;
  }

  // A share has one owner, so nobody helps a leader of the same number.
  Loop* LoopFor(int number) const {
    Loop* const open = loop;
    return open != nullptr && leader != number ? open : nullptr;
  }

  bool Help(int number) {
    if (LoopFor(number) == nullptr) return false;
    ++helpers;
    if (Loop* const open = LoopFor(number)) {
      open->origin.Avoid();
      open->Work(number);
      loop = nullptr;  // No index is left.
    }
    --helpers;
    return true;
  }

  // Calls `meanwhile`, which says whether it found work, until the last helper has left.
  void Close(absl::FunctionRef<bool()> meanwhile) {
    loop = nullptr;
    for (unsigned spins = 0; helpers > 0;) {
      if (!meanwhile()) Spin(spins);
    }
    leader.store(kNobody, std::memory_order_release);
  }

  std::atomic<Loop*> loop = nullptr;
  std::atomic<int> leader = kNobody;
  std::atomic<int> helpers = 0;
};

class Team final : public Executor {
 public:
  Team(int threads, bool prefer_tbb)
      : threads_(ResolveThreads(threads)), source_(threads_, prefer_tbb, [this] { RunWorker(); }) {}

  // A job still uses the scheduler for a moment after it has reported its end, so the last two
  // members wait for their threads.
  ~Team() override { stopping_ = true; }

  void Submit(Job& job) override {
    if (job.blocks()) return blocking_.Submit([&job] { job.Execute(); });
    {
      const QueuedJob queued{&job, {}};
      const std::lock_guard lock(queue_mutex_);
      queue_.Push(queued);
      ++demand_;
      ++queued_;
    }
    StartWorkers();
    if (sleeping_workers_ > 0) WakeSleepers();
  }

  void Wait(absl::FunctionRef<void(Waker&)> arm) override {
    const WorkerPool::StepAside aside;
    Flag flag(*this);
    arm(flag);
    if (self_.team == this) return WorkOrSleepUntil(flag.raised);
    while (taken_[0].exchange(true)) {  // One waiting thread works, and the others sleep.
      SleepUnless([&] { return flag.raised || !taken_[0]; });
      if (flag.raised) return;
    }
    const Override as_worker(self_, {this, 0});
    WorkOrSleepUntil(flag.raised);
    taken_[0] = false;
    WakeSleepers();
  }

  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    const auto shares = static_cast<int>(std::min<int64_t>(count, threads_));
    const int number = self_.team == this ? self_.number : 0;
    if (shares > 1) {
      Loop loop(count, shares, body);
      for (LoopSlot& slot : slots_) {
        if (!slot.Open(loop, number)) continue;
        demand_ += shares - 1;
        StartWorkers();
        if (number != 0 && sleeping_workers_ > 0) WakeSleepers();
        loop.Work(number);
        // A helper may be leading a loop inside this one.
        slot.Close([&] { return HelpAnyLoop(number); });
        demand_ -= shares - 1;
        if (loop.failure) std::rethrow_exception(loop.failure);
        return;
      }
    }
    // If every slot is taken, there are enough loops to keep all threads busy.
    for (int64_t index = 0; index < count; ++index) body(index);
  }

  int threads() const override { return threads_; }

  bool PrefersCaller(int64_t cost) const override {
    return threads_ == 1 || cost < kMinCostForWorker;
  }

 private:
  struct Worker {
    const Team* team;
    int number;
  };

  struct QueuedJob {
    Job* job;
    Origin origin;
  };

  struct Flag final : Waker {
    explicit Flag(Team& team) : team(team) {}

    void Wake() override {
      Team& owner = team;  // The flag may be gone as soon as it is raised.
      raised = true;
      owner.WakeSleepers();
    }

    Team& team;
    std::atomic<bool> raised = false;
  };

  // Starts workers until there is one for each job and for each share of a loop but its leader's.
  void StartWorkers() noexcept {
    for (int started = started_; started < std::min<int>(demand_, source_.capacity());) {
      if (!started_.compare_exchange_weak(started, started + 1)) continue;
      ++started;
      {
        const std::lock_guard lock(queue_mutex_);
        starter_ = Origin();
      }
      try {
        source_.Start();
      } catch (...) {  // Out of memory or of threads, so the work falls to whoever waits for it.
        --started_;
        return;
      }
    }
  }

  Origin LastStarter() {
    const std::lock_guard lock(queue_mutex_);
    return starter_;
  }

  void RunWorker() noexcept {
    LastStarter().Avoid();
    // A thread that comes back takes the number that it had. No more workers start than there are
    // numbers, so one is free.
    thread_local int last_number = 1;
    int number = std::min(last_number, source_.capacity());
    while (taken_[number].exchange(true)) number = number % source_.capacity() + 1;
    last_number = number;
    {
      const Override as_worker(self_, {this, number});
      Work(stopping_, TeamClock::now() + kTimeSlice);
    }
    taken_[number] = false;
    --started_;
    if (HasWorkFor(LoopSlot::kNobody)) StartWorkers();  // Any work counts here.
  }

  void WorkOrSleepUntil(const std::atomic<bool>& done) {
    for (Work(done); !done; Work(done)) {
      ++sleeping_workers_;
      SleepUnless([&] { return done || HasWorkFor(self_.number); });
      --sleeping_workers_;
    }
  }

  // Returns once `done`, at `deadline`, or when there has been nothing to do for kSpinTime. Loops
  // come before jobs, because their leaders are waiting.
  void Work(const std::atomic<bool>& done,
            TeamClock::time_point deadline = TeamClock::time_point::max()) {
    TeamClock::time_point limit = TeamClock::now() + kSpinTime;
    for (unsigned spins = 0; !done && TeamClock::now() < limit;) {
      if (HelpAnyLoop(self_.number) || RunJob()) {
        limit = std::min(TeamClock::now() + kSpinTime, deadline);
        spins = 0;
      } else {
        Spin(spins);
      }
    }
  }

  bool HelpAnyLoop(int number) {
    return std::ranges::any_of(slots_, [number](LoopSlot& slot) { return slot.Help(number); });
  }

  bool RunJob() {
    if (queued_ == 0) return false;
    std::unique_lock lock(queue_mutex_);
    if (queue_.empty()) return false;
    const QueuedJob next = queue_.Pop();
    --queued_;
    lock.unlock();
    next.origin.Avoid();
    next.job->Execute();
    --demand_;
    return true;
  }

  bool HasWorkFor(int number) const {
    return queued_ > 0 || std::ranges::any_of(slots_, [&](const LoopSlot& slot) {
             return slot.LoopFor(number) != nullptr;
           });
  }

  // Returns at any WakeSleepers, even if the work is gone by then, so as to spin for the next.
  void SleepUnless(absl::FunctionRef<bool()> ready) {
    std::unique_lock lock(sleep_mutex_);
    ++sleepers_;
    if (!ready()) wake_.wait(lock);
    --sleepers_;
  }

  void WakeSleepers() {
    if (sleepers_ == 0) return;
    const std::lock_guard lock(sleep_mutex_);
    wake_.notify_all();
  }

  static inline thread_local constinit Worker self_{};

  // Spinning workers read these, so the counters that change with every loop lie apart.
  const int threads_;
  std::vector<LoopSlot> slots_ = std::vector<LoopSlot>(threads_ + 1);
  std::vector<std::atomic<bool>> taken_ = std::vector<std::atomic<bool>>(threads_ + 1);  // Numbers.
  std::atomic<bool> stopping_ = false;
  std::atomic<int> queued_ = 0;  // The size of `queue_`, for those who do not hold its mutex.

  alignas(kCacheLine) std::atomic<int> demand_ = 0;  // How many workers the work could keep busy.
  std::atomic<int> started_ = 0;                     // Including those that have no thread yet.
  std::atomic<int> sleepers_ = 0;
  std::atomic<int> sleeping_workers_ = 0;  // The sleepers that have a number.
  tbb::spin_mutex queue_mutex_;
  WorkQueue<QueuedJob> queue_;
  Origin starter_;  // Of the latest worker. `queue_mutex_` guards it too.
  std::mutex sleep_mutex_;
  std::condition_variable wake_;

  ThreadSource source_;

  // Jobs that block get no worker: oneTBB would count it as available, and wake none in its place.
  WorkerPool blocking_{threads_};
};

}  // namespace

std::unique_ptr<Executor> MakeParallelExecutor(int threads) {
  return std::make_unique<Team>(threads, /*prefer_tbb=*/true);
}

std::unique_ptr<Executor> MakeThreadExecutor(int threads) {
  return std::make_unique<Team>(threads, /*prefer_tbb=*/false);
}

}  // namespace tally::internal
