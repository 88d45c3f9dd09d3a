#include "tally/profiler/ledger.h"

#include <algorithm>
#include <new>
#include <ostream>
#include <string>
#include <utility>

#include "tally/base/message.h"

namespace tally::internal {
namespace {

std::vector<Allocation> Report(const std::vector<LedgerRow>& items) {
  std::vector<Allocation> report;
  report.reserve(items.size());
  for (const LedgerRow& row : items) {
    report.push_back({.scope = std::string(row.label.scope.view()),
                      .name = row.label.FullName(),
                      .role = row.label.role,
                      .source = row.label.Source(),
                      .requested_bytes = row.requested_bytes,
                      .actual_bytes = row.actual_bytes,
                      .reused = row.reused});
  }
  return report;
}

}  // namespace

std::vector<LedgerRow> Itemize(std::vector<LedgerRow> rows) {
  std::ranges::sort(rows, {}, &LedgerRow::serial);
  std::vector<LedgerRow> items;
  for (LedgerRow& row : rows) {
    if (const LedgerParts parts = std::move(row.parts)) {
      for (const auto& [label, requested_bytes, actual_bytes, shape] : *parts) {
        items.push_back({.label = label,
                         .requested_bytes = requested_bytes,
                         .actual_bytes = actual_bytes,
                         .shape = shape,
                         .reused = row.reused,
                         .serial = row.serial});
        row.requested_bytes -= actual_bytes;
        row.actual_bytes -= actual_bytes;
      }
      if (row.actual_bytes == 0) continue;
    }
    items.push_back(std::move(row));
  }
  return items;
}

Ledger::Row Ledger::Add(size_t actual_bytes) {
  return rows_.insert(rows_.end(), {.actual_bytes = actual_bytes});
}

void Ledger::KeepForPeak(const LedgerRow& row) noexcept {
  try {
    closed_since_peak_.push_back(row);
  } catch (const std::bad_alloc&) {
    // Freeing an array must work without heap, at the price of this row in the peak's report.
  }
}

void Ledger::Relabel(Row row, const Label& label) noexcept {
  if (IsInPeak(*row)) KeepForPeak(*row);
  row->renamed_after_peak = peaks_;
  row->label = label;
}

void Ledger::ResetPeak() noexcept {
  ++peaks_;
  peak_bytes_ = live_bytes_;
  peak_serial_ = allocations_;
  constexpr size_t kMostSpareRows = 1024;
  closed_since_peak_.clear();
  if (closed_since_peak_.capacity() > kMostSpareRows) closed_since_peak_.shrink_to_fit();
}

void Ledger::Watch(LedgerWatch& watch) {
  watch = {allocations_, live_bytes_, live_bytes_};
  watches_.push_back(&watch);
}

std::vector<Allocation> Ledger::Live(uint64_t after_serial) const {
  std::vector<LedgerRow> rows;
  for (const LedgerRow& row : rows_) {
    if (row.is_open && row.serial > after_serial) rows.push_back(row);
  }
  return Report(Itemize(std::move(rows)));
}

std::vector<Allocation> Ledger::AtPeak() const { return Report(RowsAtPeak()); }

std::vector<LedgerRow> Ledger::RowsAtPeak() const {
  std::vector<LedgerRow> rows = closed_since_peak_;
  for (const LedgerRow& row : rows_) {
    if (row.is_open && IsInPeak(row)) rows.push_back(row);
  }
  return Itemize(std::move(rows));
}

}  // namespace tally::internal

namespace tally {

std::ostream& operator<<(std::ostream& out, const Allocation& row) {
  out << internal::JoinScope(row.scope, row.name) << " (" << row.role << ", " << row.requested_bytes
      << " of " << row.actual_bytes << " bytes" << (row.reused ? ", reused" : "") << ")";
  return row.source.empty() ? out : out << " at " << row.source;
}

std::ostream& operator<<(std::ostream& out, const MemoryStats& stats) {
  using internal::FormatBytes;
  return out << FormatBytes(stats.live_bytes) << " live (peak " << FormatBytes(stats.peak_bytes)
             << "), " << FormatBytes(stats.reserved_bytes) << " reserved (peak "
             << FormatBytes(stats.peak_reserved_bytes) << "), " << stats.allocations
             << " allocations (" << stats.system_allocations << " from the system)";
}

}  // namespace tally
