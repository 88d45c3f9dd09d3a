#pragma once

#include <cstddef>
#include <exception>
#include <span>

#include "tally/base/recycled.h"
#include "tally/engine/variable.h"

namespace tally::internal {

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
  static void GrantWaiting(Variable& variable, ReadyList& ready) {
    while (const Claim* claim = variable.GrantNext()) claim->request->CountGrant(ready);
  }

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
    Request::GrantWaiting(*access.variable, ready);
  }
  return ready;
}

}  // namespace tally::internal
