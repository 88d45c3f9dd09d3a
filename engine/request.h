// Variables, and the requests that queue for them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <span>

#include "tally/base/small_vector.h"

namespace tally::internal {

class Request;
class Variable;

enum class Use {
  kRead,           // Skips the task if the variable has failed.
  kOverwrite,      // Success clears the variable's failure.
  kUpdate,         // A read and a write.
  kGuardedUpdate,  // As kUpdate, but a skipped or failed task leaves the variable as it was.
};

constexpr bool Reads(Use use) { return use != Use::kOverwrite; }
constexpr bool Writes(Use use) { return use != Use::kRead; }

struct Access {
  Variable* variable;
  Use use;
};

// A request's place in the queue of one variable.
struct Claim : Access {
  Request* request;
  Claim* next = nullptr;
};

// What tasks are ordered by: a first-come, first-served lock for readers and writers, with the
// failure that the last writer left. It must outlive the tasks that use it. Only its scheduler
// calls the methods, under its mutex.
class Variable {
 public:
  Variable() = default;
  Variable(const Variable&) = delete;
  Variable& operator=(const Variable&) = delete;

  bool is_awaited() const { return first_ != nullptr; }

  // Whether `use` could begin without overtaking anyone.
  bool IsFreeFor(Use use) const { return !is_awaited() && Admits(use); }

  void Acquire(Use use) { holds_ += HoldFor(use); }
  void Release(Use use) { holds_ -= HoldFor(use); }

  Claim* last_in_queue() const { return last_; }

  void Enqueue(Claim& claim) {
    (last_ == nullptr ? first_ : last_->next) = &claim;
    last_ = &claim;
  }

  // Acquires for the head of the queue and returns it, or null if nobody can begin.
  Claim* GrantNext() {
    Claim* const claim = first_;
    if (claim == nullptr || !Admits(claim->use)) return nullptr;
    first_ = claim->next;
    if (first_ == nullptr) last_ = nullptr;
    Acquire(claim->use);
    return claim;
  }

  // Whoever holds the variable may read this without the mutex.
  const std::exception_ptr& failure() const { return failure_; }

  // Takes note of how a holder ended; null is success. A writer may call it without the mutex.
  void Record(Use use, const std::exception_ptr& outcome) {
    if (!Writes(use) || failure_ == outcome) return;
    if (!outcome || use != Use::kGuardedUpdate) failure_ = outcome;
  }

 private:
  // Readers are counted in the lower half of `holds_`, and writers in the upper. There are several
  // writers only if a single holder lists the variable repeatedly.
  static constexpr uint64_t kWriter = uint64_t{1} << 32;

  static uint64_t HoldFor(Use use) { return Writes(use) ? kWriter : 1; }
  bool Admits(Use use) const { return holds_ < (Writes(use) ? 1 : kWriter); }

  uint64_t holds_ = 0;
  Claim* first_ = nullptr;
  Claim* last_ = nullptr;
  std::exception_ptr failure_;
};

// Requests that have all their variables and are to be run, oldest first. It never allocates.
class ReadyList {
 public:
  bool empty() const { return first_ == nullptr; }
  void Append(Request& request);
  Request& Pop();

 private:
  Request* first_ = nullptr;
  Request* last_ = nullptr;
};

// One party's claims on a set of variables. Only the constructor allocates, so a request is either
// in all its queues or in none.
class Request {
 public:
  explicit Request(std::span<const Access> accesses);
  Request(const Request&) = delete;
  Request& operator=(const Request&) = delete;

  // Joins the queues, with one claim for each distinct variable. Needs the scheduler's mutex.
  void Enqueue(ReadyList& ready) noexcept;

  std::span<const Claim> claims() const { return claims_; }

  // Lets in whoever can now use `variable`. Needs the scheduler's mutex.
  static void GrantWaiting(Variable& variable, ReadyList& ready);

 protected:
  ~Request() = default;

 private:
  friend class ReadyList;

  // Called under the scheduler's mutex, once every claim is granted.
  virtual void OnGranted(ReadyList& ready) = 0;

  void CountGrant(ReadyList& ready) {
    if (--ungranted_ == 0) OnGranted(ready);
  }

  SmallVector<Claim, 6> claims_;
  size_t ungranted_ = 0;
  Request* next_ready_ = nullptr;
};

// The failure of the first variable that `held` reads, or null.
template <typename Accesses>
std::exception_ptr FailureOfInputs(const Accesses& held) {
  for (const Access& access : held) {
    if (access.variable->failure() && Reads(access.use)) return access.variable->failure();
  }
  return nullptr;
}

// Leaves `outcome` on the variables that `held` writes. Needs the scheduler's mutex.
template <typename Accesses>
void RecordOutcome(const Accesses& held, const std::exception_ptr& outcome) {
  for (const Access& access : held) access.variable->Record(access.use, outcome);
}

// Passes the variables on, and returns what that made ready. Needs the scheduler's mutex.
template <typename Accesses>
[[nodiscard]] ReadyList Release(const Accesses& held) {
  ReadyList ready;
  for (const Access& access : held) {
    access.variable->Release(access.use);
    if (access.variable->is_awaited()) [[unlikely]]
      Request::GrantWaiting(*access.variable, ready);
  }
  return ready;
}

}  // namespace tally::internal
