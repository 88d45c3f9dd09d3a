#include "tally/ndarray/memory_scope.h"

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"

namespace tally {

using internal::Ledger;

MemoryScope::MemoryScope(const Device& device)
    : device_(device), watch_(std::make_unique<internal::LedgerWatch>()) {
  internal::StateOf(device_).pool.VisitLedger([&](Ledger& ledger) { ledger.Watch(*watch_); });
}

MemoryScope::~MemoryScope() {
  if (internal::StateOf(device_).runtime.scheduler.inherited()) return;
  internal::StateOf(device_).pool.VisitLedger([&](Ledger& ledger) { ledger.Unwatch(*watch_); });
}

size_t MemoryScope::peak_bytes() const {
  size_t peak = 0;
  internal::StateOf(device_).pool.VisitLedger([&](Ledger&) { peak = watch_->peak_bytes; });
  return peak - watch_->first_bytes;
}

int64_t MemoryScope::growth_bytes() const {
  return static_cast<int64_t>(device_.memory().live_bytes - watch_->first_bytes);
}

std::vector<Allocation> MemoryScope::Escaped() const {
  std::vector<Allocation> rows;
  internal::StateOf(device_).pool.VisitLedger(
      [&](Ledger& ledger) { rows = ledger.Live(watch_->after_serial); });
  return rows;
}

namespace checks {
namespace {

std::string ListEscaped(const MemoryScope& scope) {
  constexpr size_t kMostListed = 20;
  const std::vector<Allocation> rows = scope.Escaped();
  std::string list;
  for (size_t i = 0; i < std::min(rows.size(), kMostListed); ++i)
    list += internal::Message("\n  ", rows[i]);
  if (rows.size() > kMostListed)
    list += internal::Message("\n  and ", rows.size() - kMostListed, " more");
  return list;
}

}  // namespace

void RequirePeakBelow(const MemoryScope& scope, size_t bytes) {
  if (scope.peak_bytes() < bytes) return;
  internal::Reject<Error>("the scope's peak is ", scope.peak_bytes(), " bytes, and not below ",
                          bytes);
}

void RequireNoGrowth(const MemoryScope& scope) {
  if (scope.growth_bytes() <= 0) return;
  internal::Reject<Error>("live memory grew by ", scope.growth_bytes(),
                          " bytes. New since the scope began:", ListEscaped(scope));
}

void RequireNothingEscapes(const MemoryScope& scope) {
  if (scope.Escaped().empty()) return;
  internal::Reject<Error>("these escaped the scope:", ListEscaped(scope));
}

}  // namespace checks
}  // namespace tally
