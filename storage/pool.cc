#include "tally/storage/pool.h"

#include <malloc.h>

#include <algorithm>
#include <exception>
#include <new>

#include "absl/cleanup/cleanup.h"
#include "absl/hash/hash.h"
#include "tally/base/context.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"
#include "tally/storage/lane.h"

namespace tally {

Lane::Lane(int lane) : previous_(std::exchange(internal::context.lane, lane)) {}

Lane::~Lane() { internal::context.lane = previous_; }

}  // namespace tally

namespace tally::internal {

namespace {

constexpr int64_t kWorkspaceLane = INT64_MIN;  // No Lane guard can choose it.

// The heap that a Chunk and its row take. Like the size of a page, it is nominal.
constexpr size_t kRecordBytes = 512;

}  // namespace

Pool::Pool(std::string device_name, MemorySource& source, Scheduler& scheduler, PoolPolicy policy)
    : device_name_(std::move(device_name)),
      source_(source),
      scheduler_(scheduler),
      policy_(std::move(policy)),
      sizes_(policy_.rounding, source.alignment(), policy_.on_gpu) {
  source_.SetReclaimer([this] { return EvictUnused(); });
}

Pool::~Pool() {
  scheduler_.Drain();
  source_.SetReclaimer(nullptr);
  for (const auto& chunk : chunks_) source_.Free(chunk->data, chunk->size);
}

inline FreeList*& Pool::RecentList(FreeList::Key key) {
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  return recent_lists_[(static_cast<uint64_t>(key.first) + key.second) * kGoldenRatio >> 56];
}

inline Chunk* Pool::FindCached(FreeList::Key key) {
  // The pool is over its budget only if that was set below what was live.
  if (reserved_bytes_ > budget_) return nullptr;
  FreeList*& list = RecentList(key);
  if (list == nullptr || list->key != key) [[unlikely]] {
    const auto found = free_lists_.find(key);
    if (found == free_lists_.end()) return nullptr;
    list = &found->second;
  }
  return list->cached.newest();
}

inline void Pool::Cache(Chunk& chunk) noexcept {
  chunk.released_at = ++releases_;
  chunk.free_list->cached.Append(chunk);
  cache_.Append(chunk);
  ++cached_chunks_;
}

inline void Pool::Uncache(Chunk& chunk) noexcept {
  chunk.released_at = 0;
  chunk.free_list->cached.Remove(chunk);
  cache_.Remove(chunk);
  --cached_chunks_;
}

[[gnu::flatten]] Lease Pool::Acquire(size_t bytes, const Label& label, const LedgerParts& parts,
                                     PackedShape shape) {
  const size_t size = parts ? SizeForArena(bytes) : SizeFor(bytes);
  const bool apart = policy_.separate_workspaces && label.role == Role::kWorkspace;
  const FreeList::Key key{apart ? kWorkspaceLane : context.lane, size};
  std::unique_lock lock(mutex_);
  Chunk* const cached = FindCached(key);
  const auto [chunk, reused] =
      cached != nullptr ? Obtained{cached, true} : Obtain(key, bytes, label, lock);
  Uncache(*chunk);  // Nothing throws from here on.
  ledger_.Open(chunk->row, label, bytes, reused);
  chunk->row->parts = parts;
  chunk->row->shape = shape;
  chunk->usage.store({}, std::memory_order_relaxed);
  if (history_ != nullptr) [[unlikely]]
    history_->AddLease(device_name_, *chunk->row);
  return {chunk};
}

void Pool::Release(const Lease& lease) noexcept {
  if (mutex_.inherited()) [[unlikely]]
    return;
  {
    const std::scoped_lock lock(mutex_);
    if (history_ != nullptr) [[unlikely]]
      history_->AddRelease(device_name_, *lease.chunk->row);
    ledger_.Close(lease.chunk->row);
    Cache(*lease.chunk);
  }
  if (policy_.rounding != PoolRounding::kUnpooled) return;
  try {
    TrimUntil([] { return false; });
  } catch (const std::exception&) {
    // A task cannot wait for a chunk that it uses. The next release frees it.
  }
}

Lease Pool::Borrow(void* data, size_t bytes, const Label& label) {
  Chunk::List fresh{std::make_shared<Chunk>()};
  Chunk& chunk = *fresh.front();
  chunk.position = fresh.begin();
  chunk.data = data;
  const std::scoped_lock lock(mutex_);
  chunk.row = ledger_.Add(0);
  chunks_.splice(chunks_.end(), fresh);
  most_chunks_ = std::max(most_chunks_, chunks_.size());
  ledger_.Open(chunk.row, label, bytes, /*reused=*/false);
  return {&chunk};
}

void Pool::GiveBack(const Lease& lease) noexcept {
  if (mutex_.inherited()) return;
  scheduler_.WaitUntilUnused(lease.chunk->variable);
  Chunk::List ended;
  const std::scoped_lock lock(mutex_);
  ledger_.Close(lease.chunk->row);
  ledger_.Remove(lease.chunk->row);
  ended.splice(ended.end(), chunks_, lease.chunk->position);
}

Label Pool::LabelOf(const Lease& lease) const {
  const std::scoped_lock lock(mutex_);
  return lease.chunk->row->label;
}

void Pool::SetUsageLabel(const Lease& lease, const Label& label) {
  const size_t hash = absl::HashOf(label.scope.view(), label.name.view(),
                                   std::string_view(label.suffix), label.role, label.naming);
  if (lease.chunk->usage_label_hash.load(std::memory_order_relaxed) == hash) return;
  const std::scoped_lock lock(mutex_);
  lease.chunk->usage_label = label;
  lease.chunk->usage_label_hash.store(hash, std::memory_order_relaxed);
}

void Pool::Relabel(const Lease& lease, const Label& label, std::optional<PackedShape> shape) {
  const std::scoped_lock lock(mutex_);
  ledger_.Relabel(lease.chunk->row, label);
  if (shape) lease.chunk->row->shape = *shape;
  lease.chunk->usage.store({}, std::memory_order_relaxed);
  if (history_ != nullptr) history_->AddRelabel(device_name_, *lease.chunk->row);
}

[[gnu::noinline]] Pool::Obtained Pool::Obtain(FreeList::Key key, size_t bytes, const Label& label,
                                              std::unique_lock<SpinMutex>& lock) {
  for (int attempt = 0;; ++attempt) {
    lock.unlock();
    const Growth growth = WithHeapErrors([&] { return Grow(key, lock); });
    if (growth == Growth::kDone) return {cache_.newest(), false};
    if (!RelievePressure(bytes, attempt))
      RefuseRequest(bytes, label, growth == Growth::kOverBudget);
    lock.lock();
    if (Chunk* const cached = FindCached(key)) return {cached, true};
  }
}

bool Pool::AskForRoom(size_t bytes) {
  const auto fits = [&] {
    const std::scoped_lock lock(mutex_);
    return ledger_.live_bytes() <= budget_ && bytes <= budget_ - ledger_.live_bytes();
  };
  for (int attempt = 0; !fits(); ++attempt) {
    if (!RelievePressure(bytes, attempt)) return false;
  }
  return true;
}

void Pool::RequireRoom(size_t bytes, const Label& label) {
  if (!AskForRoom(bytes)) RefuseRequest(bytes, label, /*over_budget=*/true);
}

bool Pool::RelievePressure(size_t requested, int attempt) const {
  // A handler that allocates would otherwise be called without end.
  if (!policy_.on_pressure || context.in_pressure_handler) return false;
  const Override in_handler(context.in_pressure_handler, true);
  const Override not_this_operator(context.op, nullptr);
  return policy_.on_pressure(requested, attempt);
}

void Pool::RefuseRequest(size_t requested, const Label& label, bool over_budget) {
  const std::scoped_lock source_lock(source_mutex_);
  const MemoryStats now = stats();
  throw WithHeapErrors([&] {
    const std::string owners = LargestOwners(Live(), 5);
    return OutOfMemory(
        Message(label.Path(), " (", label.role, ") needs ", FormatBytes(requested), " on ",
                device_name_, ", which is out of memory: ", FormatBytes(now.live_bytes), " live, ",
                FormatBytes(now.reserved_bytes - now.live_bytes), " cached, ",
                budget_ == SIZE_MAX ? "no budget" : "budget " + FormatBytes(budget_),
                over_budget ? "" : ", and the system has no more",
                owners.empty() ? "" : ". Largest owners: " + owners,
                ". Later requests may need far more than this one lacks: a dry run with no budget "
                "finds the true need"),
        requested);
  });
}

Pool::Growth Pool::Grow(FreeList::Key key, std::unique_lock<SpinMutex>& lock) {
  const size_t size = key.second;
  // Other threads go on while this one trims, so it looks again each time.
  for (bool refused = false;;) {
    std::unique_lock source_lock(source_mutex_);
    lock.lock();
    const bool has_room = cached_chunks_ == 0 || HasRoomFor(size);
    lock.unlock();
    if (has_room) {
      const Growth growth = AddChunk(key, lock);
      if (growth != Growth::kSystemRefused || std::exchange(refused, true)) return growth;
    }
    source_lock.unlock();
    if (has_room) {
      ReleaseCached();
    } else {
      TrimUntil([&] { return HasRoomFor(size); });
    }
  }
}

// Whether a chunk of `size` can be added without trimming the cache.
bool Pool::HasRoomFor(size_t size) const {
  const size_t total = reserved_bytes_ + size;
  if (total + CacheOverhead() > budget_) return false;
  return policy_.rounding != PoolRounding::kSizeClasses ||
         total <= 2 * std::max(ledger_.peak_bytes(), ledger_.live_bytes() + size);
}

// What a cache of very many chunks costs beyond their sizes. Each has its records, and both may
// keep pages resident that they shared with evicted ones. Which do depends on addresses, so this
// assumes that all do.
size_t Pool::CacheOverhead() const {
  if (!policy_.on_host) return 0;
  const size_t overhead =
      cached_chunks_ * kRecordBytes +
      std::min<uint64_t>(cached_chunks_ * 3 * ChunkSizes::kPage, evicted_from_shared_pages_);
  const size_t allowance = (size_t{4} << 20) + budget_ / 128;
  return overhead - std::min(overhead, allowance);
}

Pool::Growth Pool::AddChunk(FreeList::Key key, std::unique_lock<SpinMutex>& lock) try {
  const size_t size = key.second;
  if (reserved_bytes_ + size > budget_) return Growth::kOverBudget;
  Chunk::List fresh{std::make_shared<Chunk>()};
  Chunk& chunk = *fresh.front();
  chunk.position = fresh.begin();
  chunk.size = size;
  chunk.data = source_.Allocate(size);
  if (chunk.data == nullptr) return Growth::kSystemRefused;

  lock.lock();
  absl::Cleanup give_back = [&] {
    lock.unlock();
    source_.Free(chunk.data, size);
  };
  chunk.row = ledger_.Add(size);
  absl::Cleanup remove_row = [&] { ledger_.Remove(chunk.row); };
  chunk.free_list = &free_lists_[key];
  chunk.free_list->key = key;
  std::move(remove_row).Cancel();
  std::move(give_back).Cancel();

  ++chunk.free_list->chunks;
  ++system_allocations_;
  reserved_bytes_ += size;
  ReportReserved(static_cast<int64_t>(size));
  peak_reserved_bytes_ = std::max(peak_reserved_bytes_, reserved_bytes_);
  chunks_.splice(chunks_.end(), fresh);
  Cache(chunk);
  most_chunks_ = std::max(most_chunks_, chunks_.size());
  return Growth::kDone;
} catch (const std::bad_alloc&) {
  return Growth::kSystemRefused;
}

void Pool::TrimUntil(absl::FunctionRef<bool()> is_enough) {
  std::unique_lock lock(mutex_);
  const uint64_t horizon = releases_;  // Or other threads could keep this going for ever.
  for (; cached_chunks_ > 0 && !is_enough(); lock.lock()) {
    const std::shared_ptr<Chunk> oldest = *cache_.oldest()->position;
    const uint64_t released_at = oldest->released_at;
    if (released_at > horizon) break;
    lock.unlock();
    // The chunk stays cached while this waits, so it still counts against the budget.
    scheduler_.WaitUntilUnused(oldest->variable);
    Evict(*oldest, released_at);
  }
  // Unless it is asked, malloc keeps the memory of these chunks' records, and of their arrays'.
  constexpr size_t kWorthTrimming = 2048;
  const size_t chunks = chunks_.size();
  if (most_chunks_ - chunks < kWorthTrimming) return;
  most_chunks_ = chunks;
  lock.unlock();
  malloc_trim(0);
}

// Its caller may be inside a task, which other tasks wait for. So it skips the chunks that any
// uses.
bool Pool::EvictUnused() {
  std::vector<std::pair<std::shared_ptr<Chunk>, uint64_t>> cached;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& chunk : chunks_) {
      if (chunk->released_at != 0) cached.emplace_back(chunk, chunk->released_at);
    }
  }
  bool evicted = false;
  for (const auto& [chunk, released_at] : cached) {
    if (scheduler_.IsUnused(chunk->variable)) evicted |= Evict(*chunk, released_at);
  }
  return evicted;
}

bool Pool::Evict(Chunk& chunk, uint64_t released_at) {
  const std::scoped_lock source_lock(source_mutex_);
  Chunk::List evicted;
  {
    const std::scoped_lock lock(mutex_);
    if (chunk.released_at != released_at) return false;
    Uncache(chunk);
    evicted.splice(evicted.end(), chunks_, chunk.position);
    if (const FreeList::Key key = chunk.free_list->key; --chunk.free_list->chunks == 0) {
      RecentList(key) = nullptr;
      free_lists_.erase(key);
    }
    ledger_.Remove(chunk.row);
    reserved_bytes_ -= chunk.size;
    evicted_from_shared_pages_ +=
        kRecordBytes +
        (chunk.size % ChunkSizes::kPage == 0 ? 0 : std::min(chunk.size, 2 * ChunkSizes::kPage));
    ReportReserved(-static_cast<int64_t>(chunk.size));
  }
  source_.Free(chunk.data, chunk.size);
  return true;
}

void Pool::Purge() {
  const std::scoped_lock source_lock(source_mutex_);
  source_.Purge();
}

void Pool::SetBudget(size_t bytes) {
  const size_t budget = bytes == 0 ? SIZE_MAX : bytes;
  {
    const std::scoped_lock source_lock(source_mutex_);
    const std::scoped_lock lock(mutex_);
    budget_ = budget;
  }
  TrimUntil([&] { return reserved_bytes_ + CacheOverhead() <= budget_; });
  Purge();
}

size_t Pool::budget() const {
  const std::scoped_lock lock(mutex_);
  return budget_;
}

void Pool::ReleaseCached() {
  TrimUntil([] { return false; });
  Purge();
}

void Pool::VisitLedger(absl::FunctionRef<void(Ledger&)> visit) {
  const std::scoped_lock lock(mutex_);
  visit(ledger_);
}

void Pool::ReportTo(History* history) {
  const std::scoped_lock lock(mutex_);
  history_ = history;
  if (history == nullptr) return;
  history->AddReserved(device_name_, static_cast<int64_t>(reserved_bytes_), /*from_before=*/true);
  chunks_.sort([](const auto& a, const auto& b) { return a->row->serial < b->row->serial; });
  for (const auto& chunk : chunks_) {
    if (chunk->row->is_open) history->AddLease(device_name_, *chunk->row, /*from_before=*/true);
  }
}

void Pool::VisitHistory(absl::FunctionRef<void(History&)> visit) {
  const std::scoped_lock lock(mutex_);
  if (history_ != nullptr) visit(*history_);
}

void Pool::ReportReserved(int64_t change) const {
  if (history_ != nullptr) history_->AddReserved(device_name_, change);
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

std::vector<ChunkReport> Pool::Chunks() const {
  const std::scoped_lock lock(mutex_);
  std::vector<ChunkReport> reports;
  reports.reserve(chunks_.size());
  for (const auto& chunk : chunks_) {
    reports.push_back({*chunk->row, chunk->usage.load(), chunk->usage_label});
  }
  return reports;
}

}  // namespace tally::internal
