#include "tally/base/guards.h"

#include <algorithm>
#include <utility>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

std::atomic<uint64_t> traces_begun = 0;

}  // namespace

bool Guards::Hold() const {
  for (const auto& [cell, expected] : reads_) {
    if (cell->value != expected) return false;
  }
  return std::ranges::all_of(conditions_, [](const auto& entry) {
    const std::shared_ptr<const void> subject = entry.second.subject.lock();
    return subject == nullptr || entry.second.holds();
  });
}

bool Guards::CanHoldAgain() const {
  return !single_use_ && std::ranges::none_of(reads_, [](const auto& read) {
    const auto& [cell, expected] = read;
    return cell->only_rises ? cell->value != expected : cell->value == GuardCell::kDestroyed;
  });
}

void Guards::ApplyEffects() const {
  for (const auto& [cell, value] : writes_) {
    if (cell->value != GuardCell::kDestroyed) cell->value.store(value, std::memory_order_release);
  }
  for (const auto& action : actions_) action();
}

void Guards::DropLocals() {
  const auto is_destroyed = [](const auto& entry) {
    return entry.first->value == GuardCell::kDestroyed;
  };
  std::erase_if(reads_, is_destroyed);
  std::erase_if(writes_, is_destroyed);
  std::erase_if(conditions_, [](const auto& entry) { return entry.second.subject.expired(); });
}

Tracer::Tracer(uint64_t id) : id_(id != 0 ? id : ++traces_begun) {}

Tracer::~Tracer() {
  for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
}

uint64_t Tracer::Read(const std::shared_ptr<GuardCell>& cell) {
  if (const auto written = guards_.writes_.find(cell); written != guards_.writes_.end()) {
    return written->second;
  }
  return guards_.reads_.try_emplace(cell, cell->value).first->second;
}

void Tracer::Require(const std::shared_ptr<const void>& subject, std::function<bool()> holds) {
  guards_.conditions_.try_emplace(subject.get(), Guards::Condition{subject, std::move(holds)});
}

void RejectWhileTracing(std::string_view call) {
  if (context.tracer == nullptr) return;
  Reject(call, " inside a captured function would take effect only once; call it outside");
}

}  // namespace tally::internal
