#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <string_view>
#include <vector>

#include "tally/base/owner_label.h"
#include "tally/profiler/allocation.h"
#include "tally/profiler/packed_shape.h"

namespace tally::internal {

// What a report that needs a scope for every row has in place of an empty one.
inline constexpr std::string_view kUnknownScope = "<unk>";

// The part of an arena that one label accounts for.
struct LedgerPart {
  Label label;
  size_t requested_bytes = 0;
  size_t actual_bytes = 0;
  PackedShape shape;
};
using LedgerParts = std::shared_ptr<const std::vector<LedgerPart>>;

struct LedgerRow {
  Label label;
  size_t requested_bytes = 0;
  size_t actual_bytes = 0;
  PackedShape shape;
  bool reused = false;
  bool is_open = false;
  int history_event = -1;           // That which began its lease, while there is a history.
  uint64_t serial = 0;              // Its place in allocation order, from 1.
  uint64_t renamed_after_peak = 0;  // Which peak, if any, knows it by an earlier label.

  // Reports list these in its place, and what they leave over under its own label.
  LedgerParts parts;
};

// `rows` in allocation order, with each arena taken apart.
std::vector<LedgerRow> Itemize(std::vector<LedgerRow> rows);

// The live bytes of a ledger when a watch began, and their peak since.
struct LedgerWatch {
  uint64_t after_serial = 0;
  size_t first_bytes = 0;
  size_t peak_bytes = 0;
};

// Who holds one device's memory now, and who did at the peak. Its owner does the locking.
//
// The peak takes no snapshot: it is the live rows that are no younger than it, plus those that have
// been closed since, which are kept until the next peak.
class Ledger {
 public:
  using Rows = std::list<LedgerRow>;
  using Row = Rows::iterator;

  // A row stands for one piece of memory, and is opened for each lease on it. While it is closed
  // it counts for nothing, and describes the last of them.
  Row Add(size_t actual_bytes);
  void Open(Row row, const Label& label, size_t requested_bytes, bool reused) noexcept {
    row->label = label;
    row->requested_bytes = requested_bytes;
    row->reused = reused;
    row->is_open = true;
    row->serial = ++allocations_;
    row->renamed_after_peak = 0;
    live_bytes_ += row->actual_bytes;
    if (live_bytes_ > peak_bytes_) ResetPeak();
    for (LedgerWatch* watch : watches_)
      watch->peak_bytes = std::max(watch->peak_bytes, live_bytes_);
  }
  void Close(Row row) noexcept {
    live_bytes_ -= row->actual_bytes;
    row->is_open = false;
    if (IsInPeak(*row)) KeepForPeak(*row);
  }
  void Remove(Row closed) noexcept { rows_.erase(closed); }

  void Relabel(Row row, const Label& label) noexcept;  // The peak keeps the label that it saw.
  void ResetPeak() noexcept;

  void Watch(LedgerWatch& watch);
  void Unwatch(LedgerWatch& watch) { std::erase(watches_, &watch); }

  size_t live_bytes() const { return live_bytes_; }
  size_t peak_bytes() const { return peak_bytes_; }
  uint64_t allocations() const { return allocations_; }

  // Itemized.
  std::vector<Allocation> Live(uint64_t after_serial = 0) const;
  std::vector<Allocation> AtPeak() const;
  std::vector<LedgerRow> RowsAtPeak() const;

 private:
  bool IsInPeak(const LedgerRow& row) const {
    return row.serial <= peak_serial_ && row.renamed_after_peak != peaks_;
  }
  void KeepForPeak(const LedgerRow& row) noexcept;

  Rows rows_;
  // Copies. The nodes of a list would fill the gaps that arrays leave in the heap, and keep its
  // pages.
  std::vector<LedgerRow> closed_since_peak_;
  std::vector<LedgerWatch*> watches_;
  size_t live_bytes_ = 0;
  size_t peak_bytes_ = 0;
  uint64_t allocations_ = 0;
  uint64_t peak_serial_ = 0;
  uint64_t peaks_ = 0;
};

}  // namespace tally::internal
