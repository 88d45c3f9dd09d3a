#include "tally/engine/exec/thread_source.h"

#include <oneapi/tbb/global_control.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/task_group.h>

#include <algorithm>
#include <mutex>
#include <stdexcept>
#include <thread>
#include <utility>

#include "absl/base/config.h"
#include "absl/cleanup/cleanup.h"
#include "tally/engine/fork.h"

namespace tally::internal {
namespace {

bool TbbIsUsable() {
#ifdef ABSL_HAVE_THREAD_SANITIZER
  return false;  // The library is not instrumented, so its hand-overs would look like races.
#else
  static const ForkMark kFirstUse;  // A child inherits oneTBB's state, but none of its threads.
  return !kFirstUse.inherited();
#endif
}

// The limit is process-wide and the lowest one wins, so this never sets one below the present.
void RaiseThreadLimit(size_t threads) {
  constexpr auto kLimit = tbb::global_control::max_allowed_parallelism;
  static std::mutex mutex;
  static size_t highest = tbb::info::default_concurrency();
  static tbb::global_control* control = nullptr;  // Outlives every static Runtime.

  const std::lock_guard lock(mutex);
  if (threads <= std::max(highest, tbb::global_control::active_value(kLimit))) return;
  delete std::exchange(control, new tbb::global_control(kLimit, threads));
  highest = threads;
}

}  // namespace

ThreadSource::ThreadSource(int threads, bool prefer_tbb, std::function<void()> work)
    : capacity_(std::max(threads - 1, 1)), work_(std::move(work)) {
  if (!prefer_tbb || !TbbIsUsable()) return;
  RaiseThreadLimit(threads);
  arena_.emplace(threads, /*reserved_for_masters=*/1).initialize();
}

// All of oneTBB's threads may be busy elsewhere, so this one works through the arena's queue, by
// waiting for an empty task at the end of it.
ThreadSource::~ThreadSource() {
  for (std::this_thread::yield(); unfinished_ > 0; std::this_thread::yield()) {
    if (!arena_) continue;
    try {
      arena_->execute([this] {
        tbb::task_group group;
        arena_->enqueue(group.defer([] {}));
        group.wait();
      });
    } catch (const std::exception&) {
      // Without memory or threads for that, the next round tries again.
    }
  }
}

void ThreadSource::Start() {
  const auto counted = [this] {
    work_();
    --unfinished_;
  };
  ++unfinished_;
  absl::Cleanup uncount = [this] { --unfinished_; };
  if (!arena_) {
    plain_.Submit(counted);
  } else {
    try {
      // A task group cannot do the counting: in oneTBB 2022.0 to 2022.2, its task must not outlive
      // the thread that made it.
      arena_->enqueue(counted);
    } catch (const std::runtime_error&) {
      // oneTBB could not start a thread, but it has queued the task before trying.
    }
  }
  std::move(uncount).Cancel();
}

}  // namespace tally::internal
