#include "tally/engine/scheduler.h"

#include <algorithm>
#include <string>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/base/recycled.h"
#include "tally/engine/failure_of.h"

namespace tally::internal {
namespace {

// Only the last so many of a backlog stay retired. Each push destroys one, so no more pile up.
// It covers a few steps of a hybridized net, whose backward pass is several tasks.
constexpr size_t kMostRetired = 64;

// A thread's wait for variables that it will then hold.
class ThreadRequest final : public Request {
 public:
  using Request::Request;
  Waiter waiter;

 private:
  void OnGranted(ReadyList& /*ready*/) override { waiter.Signal(); }
};

// A thread's wait for the earlier users of a variable. It releases the variable as soon as it is
// granted, because that thread may be busy with a job that needs it.
class Fence final : public Request {
 public:
  explicit Fence(const Access& access) : Request({&access, 1}) {}
  Waiter waiter;
  std::exception_ptr failure;
  PendingChecks checks;

 private:
  void OnGranted(ReadyList& /*ready*/) override {
    const Claim& claim = claims().front();
    failure = claim.variable->failure();
    checks = claim.variable->checks();
    claim.variable->Release(claim.use);  // The loop that granted this one goes on to the next.
    waiter.Signal();
  }
};

}  // namespace

// A pushed task, from the queues of its variables to its end. It deletes itself, unless it retires.
class Scheduler::PendingTask final : public Request, public Job, public RecycledObject {
 public:
  PendingTask(Scheduler& scheduler, std::unique_ptr<Task> task, std::span<const Access> accesses)
      : Request(accesses), scheduler_(scheduler), blocks_(task->blocks()), task_(std::move(task)) {}

  static PendingTask& PopFrom(ReadyList& ready) { return static_cast<PendingTask&>(ready.Pop()); }

  // The innermost blocking task on this thread's stack that belongs to `scheduler` and matches.
  static const PendingTask* FindRunning(
      const Scheduler& scheduler,
      absl::FunctionRef<bool(const PendingTask&)> matches = [](auto&) { return true; }) {
    for (const PendingTask* task = innermost_; task != nullptr; task = task->outer_) {
      if (&task->scheduler_ == &scheduler && matches(*task)) return task;
    }
    return nullptr;
  }

  void Execute() noexcept override {
    for (PendingTask* next = this; next != nullptr;) {
      next->RunAndReleaseTask();
      next = Finish(std::unique_ptr<PendingTask>(next));
    }
  }

  bool blocks() const override { return blocks_; }

  // Ends it as if the task had thrown `failure`.
  void Abandon(std::exception_ptr failure) noexcept {
    own_failure_ = std::move(failure);
    Execute();
  }

  std::string Describe() const { return task_ ? task_->Describe() : "a task's destructor"; }

  Backlog::Ticket ticket = 0;
  std::shared_ptr<const void> variable_owner;

 private:
  void OnGranted(ReadyList& ready) override { ready.Append(*this); }

  void RunAndReleaseTask() {
    // This thread may be waiting inside a call, which has nothing to do with the task.
    const Override as_on_any_thread(context, {});
    if (blocks_) outer_ = std::exchange(innermost_, this);
    outcome_recorded_ = !own_failure_ && task_->tracks_failures();
    if (outcome_recorded_ || (!own_failure_ && !FailureOfInputs(claims()))) {
      own_failure_ = FailureOf([this] { task_->Run(); });
    }
    if (!task_->Retire()) task_.reset();
    if (blocks_) innermost_ = outer_;
  }

  // Returns a successor for this thread to run next, which spares a trip through the executor.
  static PendingTask* Finish(std::unique_ptr<PendingTask> done) {
    Scheduler& scheduler = done->scheduler_;
    const bool blocked = done->blocks_;
    ReadyList ready;
    {
      const std::lock_guard lock(scheduler.mutex_);
      const std::exception_ptr failure = std::exchange(done->own_failure_, nullptr);
      if (!scheduler.unreported_failure_) scheduler.unreported_failure_ = failure;
      if (!done->outcome_recorded_) {
        RecordOutcome(done->claims(), failure ? failure : FailureOfInputs(done->claims()));
      }
      ready = Release(done->claims());
      scheduler.backlog_.Remove(done->ticket);
      if (done->task_ && scheduler.backlog_.size() < kMostRetired) {
        scheduler.retired_.Append(*done.release());
      }
    }
    if (ready.empty()) return nullptr;  // The scheduler may be gone already.

    const bool may_continue =
        !blocked && scheduler.executor_->AllowsShortcuts() && !Waiter::ThisThreadCanReturn();
    PendingTask* successor = nullptr;
    ReadyList others;
    while (!ready.empty()) {
      PendingTask& task = PopFrom(ready);
      if (may_continue && successor == nullptr && !task.blocks_) {
        successor = &task;
      } else {
        others.Append(task);
      }
    }
    if (!others.empty()) scheduler.Submit(others);
    return successor;
  }

  static inline thread_local const PendingTask* innermost_ = nullptr;

  Scheduler& scheduler_;
  const bool blocks_;
  std::unique_ptr<Task> task_;
  std::exception_ptr own_failure_;
  bool outcome_recorded_ = false;  // By the task itself.
  const PendingTask* outer_ = nullptr;
};

Scheduler::Scheduler(std::unique_ptr<Executor> executor) : executor_(std::move(executor)) {}

Scheduler::~Scheduler() {
  Drain();
  // An inherited executor would wait for threads that this process does not have.
  if (inherited()) {
    [[maybe_unused]] const Executor* leaked = executor_.release();
  } else {
    while (!retired_.empty()) delete &PendingTask::PopFrom(retired_);
  }
}

void Scheduler::Push(std::unique_ptr<Task> task, std::span<const Access> accesses,
                     const std::shared_ptr<const void>& variable_owner) {
  RejectIfInherited();
  auto pending = std::make_unique<PendingTask>(*this, std::move(task), accesses);
  pending->variable_owner = variable_owner;
  const PendingTask* const parent = PendingTask::FindRunning(*this);
  ReadyList ready;
  std::unique_ptr<PendingTask> retired;  // Just one, as more could overflow the spare blocks.
  {
    std::unique_lock lock(mutex_);
    // A task never waits here, because the whole backlog may be waiting for it.
    while (parent == nullptr && backlog_.size() >= kMaxPending) {
      backlog_.AwaitAny(backlog_.size() - kMaxPending / 2, *executor_, lock);
    }
    if (!retired_.empty()) retired.reset(&PendingTask::PopFrom(retired_));
    pending->ticket = parent != nullptr ? parent->ticket : backlog_.NewTicket();
    backlog_.Add(pending->ticket);
    pending.release()->Enqueue(ready);
  }
  Submit(ready);
}

bool Scheduler::TryRun(absl::FunctionRef<void()> work, std::span<const Access> accesses,
                       bool tracks_failures) {
  RejectIfInherited();
  bool any_failed = false;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& [variable, use] : accesses) {
      if (!variable->IsFreeFor(use)) [[unlikely]]
        return false;
      if (!variable->may_have_failed()) [[likely]]
        continue;
      // A worker waits for checks, so that the caller need not.
      if (!tracks_failures && Reads(use) && !variable->checks().HavePassed()) return false;
      any_failed = true;
    }
    for (const auto& [variable, use] : accesses) variable->Acquire(use);
  }

  std::exception_ptr of_inputs;
  if (any_failed && !tracks_failures) [[unlikely]]
    of_inputs = FailureOfInputs(accesses);
  const std::exception_ptr thrown = of_inputs ? nullptr : FailureOf(work);

  mutex_.lock();
  if (thrown && !unreported_failure_) unreported_failure_ = thrown;
  if ((thrown || any_failed) && !tracks_failures) [[unlikely]]
    RecordOutcome(accesses, thrown ? thrown : of_inputs);
  ReadyList ready = Release(accesses);
  mutex_.unlock();
  if (!ready.empty()) Submit(ready);
  return true;
}

void Scheduler::Run(absl::FunctionRef<void()> work, std::span<const Access> accesses) {
  RejectIfInherited();
  RejectIfHeldByThisThread(accesses);
  ThreadRequest request(accesses);
  ReadyList ready;
  std::unique_lock lock(mutex_);
  request.Enqueue(ready);
  request.waiter.Await(*executor_, lock);
  lock.unlock();

  std::exception_ptr failure = FailureOfInputs(request.claims());
  if (!failure) failure = FailureOf(work);

  lock.lock();
  if (!failure) RecordOutcome(request.claims(), failure);
  ready = Release(request.claims());
  lock.unlock();
  Submit(ready);
  if (failure) std::rethrow_exception(failure);
}

std::exception_ptr Scheduler::WaitUntilUnused(Variable& variable) {
  RejectIfInherited();
  const Access exclusive{&variable, Use::kUpdate};
  RejectIfHeldByThisThread({&exclusive, 1});
  Fence fence(exclusive);
  ReadyList ready;  // Stays empty: joining a queue lets nobody else in.
  std::unique_lock lock(mutex_);
  fence.Enqueue(ready);
  fence.waiter.Await(*executor_, lock);
  lock.unlock();
  return fence.failure ? fence.failure : fence.checks.AwaitFailure();
}

bool Scheduler::IsUnused(const Variable& variable) const {
  RejectIfInherited();
  const std::lock_guard lock(mutex_);
  return variable.IsFreeFor(Use::kUpdate);
}

void Scheduler::WaitAll() {
  RejectIfInherited();
  if (const PendingTask* task = PendingTask::FindRunning(*this)) {
    Reject<Error>("WaitAll was called inside ", task->Describe(), ", which would wait for itself");
  }
  std::unique_lock lock(mutex_);
  backlog_.AwaitEarlier(*executor_, lock);
  lock.unlock();
  if (const std::exception_ptr failure = FailureOf(await_devices_)) Report(failure);
  lock.lock();
  if (unreported_failure_) std::rethrow_exception(std::exchange(unreported_failure_, nullptr));
}

void Scheduler::Report(const std::exception_ptr& failure) {
  const std::lock_guard lock(mutex_);
  if (!unreported_failure_) unreported_failure_ = failure;
}

void Scheduler::Drain() noexcept {
  if (inherited() || InsideTask()) return;
  std::unique_lock lock(mutex_);
  backlog_.AwaitEarlier(*executor_, lock);
}

size_t Scheduler::pending() const {
  RejectIfInherited();
  const std::lock_guard lock(mutex_);
  return backlog_.size();
}

bool Scheduler::InsideTask() const { return PendingTask::FindRunning(*this) != nullptr; }

void Scheduler::RejectIfHeldByThisThread(std::span<const Access> accesses) const {
  const PendingTask* holder = PendingTask::FindRunning(*this, [&](const PendingTask& task) {
    return std::ranges::find_first_of(task.claims(), accesses, {}, &Claim::variable,
                                      &Access::variable) != task.claims().end();
  });
  if (holder != nullptr) {
    Reject<Error>("Wait was called inside ", holder->Describe(),
                  " on a variable that it uses, so it would wait for itself");
  }
}

void Scheduler::Submit(ReadyList& ready) noexcept {
  while (!ready.empty()) {
    PendingTask& task = PendingTask::PopFrom(ready);
    try {
      executor_->Submit(task);
    } catch (...) {  // Out of memory or of threads.
      task.Abandon(std::current_exception());
    }
  }
}

}  // namespace tally::internal
