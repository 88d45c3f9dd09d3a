#include "tally/engine/request.h"

#include <utility>

namespace tally::internal {
namespace {

// The one use that has the effect of both.
Use Merge(Use a, Use b) {
  if (a == b) return a;
  const auto spares_variable = [](Use use) {
    return use == Use::kRead || use == Use::kGuardedUpdate;
  };
  return spares_variable(a) && spares_variable(b) ? Use::kGuardedUpdate : Use::kUpdate;
}

}  // namespace

void ReadyList::Append(Request& request) {
  (empty() ? first_ : last_->next_ready_) = &request;
  last_ = &request;
}

Request& ReadyList::Pop() {
  Request& request = *first_;
  first_ = std::exchange(request.next_ready_, nullptr);
  return request;
}

Request::Request(std::span<const Access> accesses) {
  claims_.reserve(accesses.size());
  for (const Access& access : accesses) claims_.push_back({access, this});
}

void Request::Enqueue(ReadyList& ready) noexcept {
  // Nothing is granted until all claims are queued, so a repeated variable has ours at its tail.
  auto kept = claims_.begin();
  for (const Claim& claim : claims_) {
    Claim* const last = claim.variable->last_in_queue();
    if (last != nullptr && last->request == this) {
      last->use = Merge(last->use, claim.use);
    } else {
      *kept = claim;
      claim.variable->Enqueue(*kept++);
    }
  }
  claims_.erase(kept, claims_.end());

  ungranted_ = claims_.size();
  if (claims_.empty()) OnGranted(ready);
  for (const Claim& claim : claims_) GrantWaiting(*claim.variable, ready);
}

void Request::GrantWaiting(Variable& variable, ReadyList& ready) {
  while (const Claim* claim = variable.GrantNext()) claim->request->CountGrant(ready);
}

}  // namespace tally::internal
