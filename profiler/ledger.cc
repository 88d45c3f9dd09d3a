#include "tally/profiler/ledger.h"

#include <algorithm>
#include <string>

namespace tally::internal {
namespace {

Allocation Report(const LedgerRow& row) {
  return {.scope = std::string(row.label.scope.view()),
          .name = row.label.FullName(),
          .role = row.label.role,
          .source = row.label.Source(),
          .requested_bytes = row.requested_bytes,
          .actual_bytes = row.actual_bytes,
          .reused = row.reused};
}

}  // namespace

Ledger::Row Ledger::Open(const Label& label, size_t requested_bytes, size_t actual_bytes,
                         bool reused) {
  const auto row =
      live_.insert(live_.end(), {label, requested_bytes, actual_bytes, reused, allocations_ + 1});
  ++allocations_;
  live_bytes_ += actual_bytes;
  if (live_bytes_ > peak_bytes_) ResetPeak();
  return row;
}

void Ledger::Close(Row row) noexcept {
  live_bytes_ -= row->actual_bytes;
  if (IsInPeak(*row)) {
    closed_since_peak_.splice(closed_since_peak_.end(), live_, row);
  } else {
    live_.erase(row);
  }
}

void Ledger::Relabel(Row row, const Label& label) {
  if (IsInPeak(*row)) closed_since_peak_.push_back(*row);
  row->renamed_after_peak = peaks_;
  row->label = label;
}

void Ledger::ResetPeak() noexcept {
  ++peaks_;
  peak_bytes_ = live_bytes_;
  peak_serial_ = allocations_;
  closed_since_peak_.clear();
}

std::vector<Allocation> Ledger::Live() const {
  std::vector<Allocation> rows;
  rows.reserve(live_.size());
  for (const LedgerRow& row : live_) rows.push_back(Report(row));
  return rows;
}

std::vector<Allocation> Ledger::AtPeak() const {
  std::vector<const LedgerRow*> at_peak;
  for (const auto* list : {&live_, &closed_since_peak_}) {
    for (const LedgerRow& row : *list) {
      if (IsInPeak(row)) at_peak.push_back(&row);
    }
  }
  std::ranges::sort(at_peak, {}, &LedgerRow::serial);
  std::vector<Allocation> rows;
  rows.reserve(at_peak.size());
  for (const LedgerRow* row : at_peak) rows.push_back(Report(*row));
  return rows;
}

}  // namespace tally::internal
