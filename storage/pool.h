#pragma once

#include <oneapi/tbb/spin_mutex.h>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "tally/base/owner_label.h"
#include "tally/engine/fork.h"
#include "tally/engine/scheduler.h"
#include "tally/profiler/history.h"
#include "tally/profiler/ledger.h"
#include "tally/storage/chunk_sizes.h"
#include "tally/storage/memory_source.h"
#include "tally/storage/pressure.h"
#include "tally/storage/ring.h"
#include "tally/storage/rounding.h"

namespace tally::internal {

struct FreeList;
class Pool;

// What a lease has last served as, since it got its label. Only reports read this.
struct alignas(int64_t) Usage {
  enum Kind : int32_t {
    kNone,
    kOnlyArgument,  // Of a replay.
    kArgument,      // One of several, at `index`.
    kNamedLeaf,     // It has a gradient attached. The usage's label is the array's.
    kLeafGradient,  // Not of a parameter. The usage's label is that of the node that wrote it.
  };

  Kind kind = kNone;
  int32_t index = 0;
};

// Memory, and the variable that orders its users. The variable stays with the memory from one
// lease to the next, so a chunk can be leased again while kernels are still pending on it.
struct Chunk : RingLink<FreeList>, RingLink<Pool> {
  using List = std::list<std::shared_ptr<Chunk>>;

  void* data = nullptr;
  size_t size = 0;
  Variable variable;
  std::atomic<Usage> usage;

  // The rest is the pool's.
  Ledger::Row row;
  List::iterator position;
  FreeList* free_list = nullptr;
  uint64_t released_at = 0;  // 0 unless it is cached.
  std::atomic<size_t> usage_label_hash = 0;
  Label usage_label;
};

// The chunks of one lane and size. It exists only while the pool has such a chunk.
struct FreeList {
  using Key = std::pair<int64_t, size_t>;

  Key key;
  Ring<Chunk, FreeList> cached;
  size_t chunks = 0;  // Leased or cached.
};

struct ChunkReport {
  LedgerRow row;
  Usage usage;
  Label usage_label;
};

struct Lease {
  Chunk* chunk = nullptr;
};

struct PoolPolicy {
  PoolRounding rounding = PoolRounding::kSizeClasses;
  bool separate_workspaces = false;             // Whether they have a lane of their own.
  MemoryPressureHandler on_pressure = nullptr;  // Called with no lock held.
  bool on_host = false;  // Whether a chunk's records, and its pages, compete with the chunks.
  bool on_gpu = false;   // Whether size classes and arenas follow the pages of NVIDIA's driver.
};

// One device's caching allocator. Thread-safe. No decision depends on an address or on what has
// finished, so one program always gives one profile.
class Pool {
 public:
  // `source` and `scheduler` must outlive the pool.
  Pool(std::string device_name, MemorySource& source, Scheduler& scheduler, PoolPolicy policy = {});
  ~Pool();  // Every lease must have been released.

  // Throws OutOfMemory, with no lease affected, if emptying the cache does not make room. With
  // `parts` it is an arena.
  Lease Acquire(size_t bytes, const Label& label, const LedgerParts& parts = nullptr,
                PackedShape shape = {});
  void Release(const Lease& lease) noexcept;
  void Relabel(const Lease& lease, const Label& label, std::optional<PackedShape> shape = {});

  // A lease on memory that belongs to someone else. Its row has `bytes` as requested and none as
  // actual, so it counts against no budget.
  Lease Borrow(void* data, size_t bytes, const Label& label);

  // Ends such a lease, after waiting for the tasks that use it.
  void GiveBack(const Lease& lease) noexcept;

  // The size of the chunk that Acquire takes.
  size_t SizeFor(size_t bytes) const { return sizes_.For(bytes); }
  size_t SizeForArena(size_t bytes) const { return sizes_.ForArena(bytes); }

  // Whether `bytes` fit the budget beside what is live, if need be once the pressure handler has
  // helped. It rounds nothing, reserves nothing and changes no statistic.
  bool AskForRoom(size_t bytes);

  // The same, but it throws OutOfMemory as Acquire does.
  void RequireRoom(size_t bytes, const Label& label);

  Label LabelOf(const Lease& lease) const;

  // Takes the lock only if `label` differs from the last that the chunk was given in this way.
  void SetUsageLabel(const Lease& lease, const Label& label);

  void VisitLedger(absl::FunctionRef<void(Ledger&)> visit);  // Under the pool's lock.

  // Tells `history` what is held now and then, until this is called with null, every change.
  void ReportTo(History* history);

  // Calls `visit` under the pool's lock, if it reports to a history.
  void VisitHistory(absl::FunctionRef<void(History&)> visit);

  void SetBudget(size_t bytes);  // 0 for none.
  size_t budget() const;         // SIZE_MAX for none.
  void ReleaseCached();
  void ResetPeak();

  MemoryStats stats() const;
  std::vector<Allocation> Live() const;
  std::vector<Allocation> AtPeak() const;

  // Every chunk, leased or cached, under its latest label.
  std::vector<ChunkReport> Chunks() const;

 private:
  using SpinMutex = RuntimeMutex<tbb::spin_mutex>;

  enum class Growth { kDone, kOverBudget, kSystemRefused };

  FreeList*& RecentList(FreeList::Key key);
  Chunk* FindCached(FreeList::Key key);

  // For a request that the cache cannot serve. It lets go of `lock` meanwhile.
  struct Obtained {
    Chunk* chunk;
    bool reused;
  };
  Obtained Obtain(FreeList::Key key, size_t bytes, const Label& label,
                  std::unique_lock<SpinMutex>& lock);

  // Caches a new chunk. It takes `lock` for that, and if done returns with it held.
  Growth Grow(FreeList::Key key, std::unique_lock<SpinMutex>& lock);
  Growth AddChunk(FreeList::Key key, std::unique_lock<SpinMutex>& lock);
  bool HasRoomFor(size_t size) const;
  size_t CacheOverhead() const;
  void Cache(Chunk& chunk) noexcept;
  void Uncache(Chunk& chunk) noexcept;
  bool RelievePressure(size_t requested, int attempt) const;
  void ReportReserved(int64_t change) const;

  // Frees the oldest cached chunks, each after its kernels. Call it with no lock held: a thread
  // that waits may run a user's task, or wait for one, and that task may allocate.
  void TrimUntil(absl::FunctionRef<bool()> is_enough);  // Asks under the lock.
  bool Evict(Chunk& chunk, uint64_t released_at);       // False if it is no longer cached as then.
  bool EvictUnused();                                   // The source's Reclaimer.
  void Purge();
  [[noreturn]] void RefuseRequest(size_t requested, const Label& label, bool over_budget);

  const std::string device_name_;
  MemorySource& source_;
  Scheduler& scheduler_;
  const PoolPolicy policy_;
  const ChunkSizes sizes_;

  // Held, before `mutex_`, while the pool calls its source, which may be slow.
  RuntimeMutex<> source_mutex_;
  mutable SpinMutex mutex_;  // Taken twice by every operator, so see SchedulerMutex.

  std::map<FreeList::Key, FreeList> free_lists_;

  // The lists that were found last, by a hash of the key. Every operator looks one up, and this
  // spares it the map's search, or the division of a standard hash table.
  std::array<FreeList*, 256> recent_lists_{};

  Chunk::List chunks_;  // Leased or cached.
  Ring<Chunk, Pool> cache_;
  size_t cached_chunks_ = 0;
  Ledger ledger_;
  uint64_t releases_ = 0;
  size_t most_chunks_ = 0;  // Since the heap was last trimmed.
  History* history_ = nullptr;

  // Written under both mutexes, so either is enough to read them.
  size_t budget_ = SIZE_MAX;
  size_t reserved_bytes_ = 0;
  size_t peak_reserved_bytes_ = 0;
  uint64_t system_allocations_ = 0;
  uint64_t evicted_from_shared_pages_ = 0;  // In bytes.
};

}  // namespace tally::internal
