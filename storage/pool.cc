#include "tally/storage/pool.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "absl/cleanup/cleanup.h"
#include "tally/base/context.h"
#include "tally/base/message.h"
#include "tally/base/round.h"
#include "tally/profiler/report/table.h"
#include "tally/storage/lane.h"

namespace tally {

Lane::Lane(int lane) : previous_(std::exchange(internal::context.lane, lane)) {}

Lane::~Lane() { internal::context.lane = previous_; }

}  // namespace tally

namespace tally::internal {

namespace {

constexpr int64_t kWorkspaceLane = INT64_MIN;  // No Lane guard can choose it.

thread_local bool in_pressure_handler = false;

}  // namespace

size_t ChunkSize(size_t bytes, PoolRounding rounding, size_t alignment) {
  constexpr size_t kPage = size_t{4} << 10;
  constexpr size_t kLargePage = size_t{2} << 20;
  constexpr size_t kLastPowerOfTwo = size_t{16} << 20;
  bytes = std::max<size_t>(bytes, 1);
  switch (rounding) {
    case PoolRounding::kSizeClasses:
      return AlignUp(bytes, std::max(alignment, std::bit_floor(bytes) / 8));
    case PoolRounding::kNaive:
      return AlignUp(bytes, bytes > kLargePage ? kLargePage : kPage);
    case PoolRounding::kRound:
      return AlignUp(bytes, std::clamp(std::bit_ceil(bytes), kPage, kLastPowerOfTwo));
    case PoolRounding::kUnpooled:
      break;
  }
  return bytes;
}

Pool::Pool(std::string device_name, MemorySource& source, Scheduler& scheduler, PoolPolicy policy)
    : device_name_(std::move(device_name)),
      source_(source),
      scheduler_(scheduler),
      policy_(std::move(policy)),
      alignment_(source.alignment()) {}

Pool::~Pool() {
  scheduler_.Drain();
  for (const auto& [key, free_list] : free_lists_) {
    for (const Chunk& chunk : free_list) source_.Free(chunk.data, chunk.size);
  }
}

Lease Pool::Acquire(size_t bytes, const Label& label, const LedgerParts& parts) {
  const size_t size = parts && policy_.rounding == PoolRounding::kSizeClasses
                          ? AlignUp(bytes, alignment_)
                          : SizeFor(bytes);
  const bool apart = policy_.separate_workspaces && label.role == Role::kWorkspace;
  std::unique_lock lock(mutex_);
  FreeList& free_list = free_lists_[{apart ? kWorkspaceLane : context.lane, size}];
  bool reused = false;
  for (int attempt = 0;; ++attempt) {
    // The pool is over its budget only if that was set below what was live.
    reused = !free_list.empty() && reserved_bytes_ <= budget_;
    if (reused) break;
    lock.unlock();
    const Growth growth = Grow(free_list, size, lock);
    if (growth == Growth::kDone) break;
    if (!RelievePressure(bytes, attempt))
      RefuseRequest(bytes, label, growth == Growth::kOverBudget);
    lock.lock();
  }
  const auto chunk = std::prev(free_list.end());
  leased_.splice(leased_.end(), free_list, chunk);
  ledger_.Open(chunk->row, label, bytes, reused);
  chunk->row->parts = parts;
  Report(*chunk->row, +1);
  return {chunk};
}

void Pool::RequireRoom(size_t bytes, const Label& label) {
  const auto fits = [&] {
    const std::scoped_lock lock(mutex_);
    return ledger_.live_bytes() <= budget_ && bytes <= budget_ - ledger_.live_bytes();
  };
  for (int attempt = 0; !fits(); ++attempt) {
    if (!RelievePressure(bytes, attempt)) RefuseRequest(bytes, label, /*over_budget=*/true);
  }
}

Pool::Growth Pool::Grow(FreeList& free_list, size_t size, std::unique_lock<SpinMutex>& lock) {
  const std::scoped_lock source_lock(source_mutex_);
  const MemoryStats now = stats();
  size_t limit = budget_;
  if (policy_.rounding == PoolRounding::kSizeClasses) {
    limit = std::min(limit, 2 * std::max(now.peak_bytes, now.live_bytes + size));
  }
  TrimTo(limit - std::min(limit, size));
  if (reserved_bytes_ + size > budget_) return Growth::kOverBudget;

  FreeList fresh(1);
  Chunk& chunk = fresh.back();
  chunk.size = size;
  chunk.free_list = &free_list;
  chunk.data = source_.Allocate(size);
  if (chunk.data == nullptr) {
    TrimTo(0);
    chunk.data = source_.Allocate(size);
  }
  if (chunk.data == nullptr) return Growth::kSystemRefused;

  absl::Cleanup give_back = [&] { source_.Free(chunk.data, size); };
  lock.lock();
  chunk.row = ledger_.Add(size);
  std::move(give_back).Cancel();
  ++system_allocations_;
  reserved_bytes_ += size;
  ReportReserved(static_cast<int64_t>(size));
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_);
  free_list.splice(free_list.end(), fresh);
  return Growth::kDone;
}

bool Pool::RelievePressure(size_t requested, int attempt) const {
  // A handler that allocates would otherwise be called without end.
  if (!policy_.on_pressure || std::exchange(in_pressure_handler, true)) return false;
  const absl::Cleanup leave = [] { in_pressure_handler = false; };
  const Override not_this_operator(context.op, nullptr);
  return policy_.on_pressure(requested, attempt);
}

void Pool::Release(const Lease& lease) noexcept {
  if (mutex_.inherited()) return;
  {
    const std::scoped_lock lock(mutex_);
    Report(*lease.chunk->row, -1);
    ledger_.Close(lease.chunk->row);
    lease.chunk->released_at = ++releases_;
    FreeList& free_list = *lease.chunk->free_list;
    free_list.splice(free_list.end(), leased_, lease.chunk);
  }
  if (policy_.rounding == PoolRounding::kUnpooled) ReleaseCached();
}

void Pool::VisitRow(const Lease& lease, absl::FunctionRef<void(LedgerRow&)> visit) {
  const std::scoped_lock lock(mutex_);
  visit(*lease.chunk->row);
}

void Pool::Relabel(const Lease& lease, const Label& label) {
  const std::scoped_lock lock(mutex_);
  const bool changes_role = lease.chunk->row->label.role != label.role;
  if (changes_role) Report(*lease.chunk->row, -1);
  ledger_.Relabel(lease.chunk->row, label);
  if (changes_role) Report(*lease.chunk->row, +1);
}

void Pool::VisitLedger(absl::FunctionRef<void(Ledger&)> visit) {
  const std::scoped_lock lock(mutex_);
  visit(ledger_);
}

void Pool::ReportTo(History* history) {
  const std::scoped_lock lock(mutex_);
  history_ = history;
  ReportReserved(static_cast<int64_t>(reserved_bytes_), /*from_before=*/true);
  for (const LedgerRow& row : ledger_.rows()) Report(row, +1, /*from_before=*/true);
}

void Pool::ReportByRole(const LedgerRow& row, int64_t sign, bool from_before) const {
  const std::array<size_t, kRoleCount> bytes = BytesByRole(row);
  for (int role = 0; role < kRoleCount; ++role) {
    if (bytes[role] > 0)
      history_->AddMemory(device_name_, role, sign * static_cast<int64_t>(bytes[role]),
                          from_before);
  }
}

void Pool::ReportReserved(int64_t change, bool from_before) const {
  if (history_ != nullptr)
    history_->AddMemory(device_name_, Recording::kReserved, change, from_before);
}

void Pool::TrimTo(size_t reserved_bytes) {
  for (Chunk& chunk : TakeOldestDownTo(reserved_bytes)) {
    scheduler_.WaitUntilUnused(chunk.variable);
    source_.Free(chunk.data, chunk.size);
  }
}

Pool::FreeList Pool::TakeOldestDownTo(size_t reserved_bytes) {
  const std::scoped_lock lock(mutex_);
  FreeList victims;
  while (reserved_bytes_ > reserved_bytes) {
    FreeList* oldest = nullptr;
    for (auto& [key, free_list] : free_lists_) {
      if (free_list.empty()) continue;
      if (oldest == nullptr || free_list.front().released_at < oldest->front().released_at) {
        oldest = &free_list;
      }
    }
    if (oldest == nullptr) break;
    reserved_bytes_ -= oldest->front().size;
    ReportReserved(-static_cast<int64_t>(oldest->front().size));
    ledger_.Remove(oldest->front().row);
    victims.splice(victims.end(), *oldest, oldest->begin());
  }
  return victims;
}

void Pool::RefuseRequest(size_t requested, const Label& label, bool over_budget) {
  const std::scoped_lock source_lock(source_mutex_);
  const MemoryStats now = stats();
  const std::string owners = LargestOwners(Live(), 5);
  throw OutOfMemory(
      Message(label.Path(), " (", label.role, ") needs ", FormatBytes(requested), " on ",
              device_name_, ", which is out of memory: ", FormatBytes(now.live_bytes), " live, ",
              FormatBytes(now.reserved_bytes - now.live_bytes), " cached, ",
              budget_ == SIZE_MAX ? "no budget" : "budget " + FormatBytes(budget_),
              over_budget ? "" : ", and the system has no more",
              owners.empty() ? "" : ". Largest owners: " + owners),
      requested);
}

void Pool::SetBudget(size_t bytes) {
  const std::scoped_lock source_lock(source_mutex_);
  {
    const std::scoped_lock lock(mutex_);
    budget_ = bytes == 0 ? SIZE_MAX : bytes;
  }
  TrimTo(budget_);
}

void Pool::ReleaseCached() {
  const std::scoped_lock source_lock(source_mutex_);
  TrimTo(0);
}

void Pool::ResetPeak() {
  const std::scoped_lock source_lock(source_mutex_);
  const std::scoped_lock lock(mutex_);
  ledger_.ResetPeak();
  peak_reserved_bytes_ = reserved_bytes_;
}

MemoryStats Pool::stats() const {
  const std::scoped_lock lock(mutex_);
  return {.live_bytes = ledger_.live_bytes(),
          .peak_bytes = ledger_.peak_bytes(),
          .reserved_bytes = reserved_bytes_,
          .peak_reserved_bytes = peak_reserved_bytes_,
          .allocations = ledger_.allocations(),
          .system_allocations = system_allocations_};
}

std::vector<Allocation> Pool::Live() const {
  const std::scoped_lock lock(mutex_);
  return ledger_.Live();
}

std::vector<Allocation> Pool::AtPeak() const {
  const std::scoped_lock lock(mutex_);
  return ledger_.AtPeak();
}

std::vector<LedgerRow> Pool::Chunks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<LedgerRow> rows(ledger_.rows().begin(), ledger_.rows().end());
  rows.insert(rows.end(), ledger_.closed_rows().begin(), ledger_.closed_rows().end());
  return Itemize(std::move(rows));
}

}  // namespace tally::internal
