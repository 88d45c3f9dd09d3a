#include "tally/storage/host_memory.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <new>

#include "absl/base/config.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {
namespace {

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
constexpr bool kSmallChunksUseMalloc = true;  // Only there can it see an overrun or a late use.
#else
constexpr bool kSmallChunksUseMalloc = false;
#endif

// Small chunks map this much at a time.
constexpr size_t kSharedMapping = HostMemory::kHugePage;

std::mutex mapping_mutex;

[[maybe_unused]] const int kMappingIsGuarded = [] {
  const auto unlock = [] { mapping_mutex.unlock(); };
  return pthread_atfork([] { mapping_mutex.lock(); }, unlock, unlock);
}();

size_t PageSize() { return getpagesize(); }

std::byte* PageBelow(std::byte* at) { return at - reinterpret_cast<uintptr_t>(at) % PageSize(); }
std::byte* PageAbove(std::byte* at) { return PageBelow(at + PageSize() - 1); }

std::byte* MapPages(size_t bytes) {
  void* const data =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? nullptr : static_cast<std::byte*>(data);
}

std::byte* MapWithAdvice(size_t bytes, int advice) {
  const std::scoped_lock lock(mapping_mutex);
  std::byte* const data = MapPages(bytes);
  if (data != nullptr) madvise(data, bytes, advice);
  return data;
}

// Splitting a mapping fails at vm.max_map_count. Then only the addresses are lost.
void UnmapPages(void* data, size_t bytes) {
  if (munmap(data, bytes) != 0) madvise(data, bytes, MADV_DONTNEED);
}

std::span<std::byte> PagesWithin(std::span<std::byte> range) {
  std::byte* const begin = PageAbove(range.data());
  return {begin, std::max(begin, PageBelow(range.data() + range.size()))};
}

void UnmapPagesWithin(std::span<std::byte> range) {
  const std::span<std::byte> pages = PagesWithin(range);
  if (!pages.empty()) UnmapPages(pages.data(), pages.size());
}

}  // namespace

std::mutex& MappingMutex() { return mapping_mutex; }

bool CanMap(size_t bytes) {
  std::byte* const data = MapPages(bytes);
  if (data != nullptr) UnmapPages(data, bytes);
  return data != nullptr;
}

std::byte* HostMemory::Holes::Take(size_t bytes) {
  const auto fit = by_size_.lower_bound({bytes, nullptr});
  if (fit == by_size_.end()) return nullptr;
  // From the end, since Linux puts the next mapping below, where it merges with what is left.
  const Range left(fit->second, fit->first - bytes);
  Move(by_address_.find(left.data()), left);
  return left.data() + left.size();
}

void HostMemory::Holes::Add(Range range) noexcept {
  const auto next = by_address_.lower_bound(range.data());
  const bool joins_next = next != by_address_.end() && next->first == range.data() + range.size();
  const size_t bytes = range.size() + (joins_next ? next->second : 0);
  if (next != by_address_.begin()) {
    const auto previous = std::prev(next);
    if (previous->first + previous->second == range.data()) {
      if (joins_next) Move(next, {});
      return Move(previous, {previous->first, previous->second + bytes});
    }
  }
  if (joins_next) return Move(next, {range.data(), bytes});
  Insert(range);
}

void HostMemory::Holes::Insert(Range range) noexcept {
  try {
    by_address_.emplace(range.data(), range.size());
    by_size_.emplace(range.size(), range.data());
  } catch (const std::bad_alloc&) {
    by_address_.erase(range.data());
    UnmapPagesWithin(range);
  }
}

void HostMemory::Holes::Move(ByAddress::iterator hole, Range to) noexcept {
  auto sized = by_size_.extract({hole->second, hole->first});
  auto placed = by_address_.extract(hole);
  if (to.empty()) return;
  sized.value() = {to.size(), to.data()};
  placed.key() = to.data();
  placed.mapped() = to.size();
  by_size_.insert(std::move(sized));
  by_address_.insert(std::move(placed));
}

void HostMemory::Holes::Purge(Range freed) noexcept {
  std::byte* const freed_end = freed.data() + freed.size();
  auto hole = by_address_.upper_bound(freed.data());
  if (hole != by_address_.begin()) --hole;
  // Parts of it may be in use again.
  for (; hole != by_address_.end() && hole->first < freed_end; ++hole) {
    const Range pages = PagesWithin({hole->first, hole->second});
    std::byte* const first = std::max(pages.data(), PageBelow(freed.data()));
    std::byte* const last = std::min(pages.data() + pages.size(), PageAbove(freed_end));
    if (first < last) madvise(first, last - first, MADV_DONTNEED);
  }
}

void HostMemory::Holes::Unmap(size_t least_bytes) noexcept {
  while (!by_size_.empty() && by_size_.rbegin()->first >= least_bytes) {
    const Range hole(by_size_.rbegin()->second, by_size_.rbegin()->first);
    const Range pages = PagesWithin(hole);
    UnmapPages(pages.data(), pages.size());
    Move(by_address_.find(hole.data()), {hole.data(), pages.data()});
    const Range tail(pages.data() + pages.size(), hole.data() + hole.size());
    if (!tail.empty()) Insert(tail);
  }
}

HostMemory::Holes::~Holes() {
  for (const auto& [data, bytes] : by_address_) UnmapPagesWithin({data, bytes});
}

// Chunks of whole pages share none. Tiny ones, such as losses, tend to outlive those made with
// them, and would each keep a page.
HostMemory::Holes& HostMemory::HolesFor(size_t bytes) {
  if (bytes % PageSize() == 0) return holes_[0];
  return holes_[bytes < PageSize() / 4 ? 1 : 2];
}

void* HostMemory::Allocate(size_t bytes) {
  if (bytes >= kHugePage) return MapWithAdvice(bytes, MADV_HUGEPAGE);
  if (void* data = nullptr; kSmallChunksUseMalloc) {
    return posix_memalign(&data, kAlignment, bytes) == 0 ? data : nullptr;
  }
  bytes = AlignUp(bytes, kAlignment);
  Holes& holes = HolesFor(bytes);
  if (std::byte* const data = holes.Take(bytes)) return data;
  // A huge page would make the holes resident.
  std::byte* const mapping = MapWithAdvice(kSharedMapping, MADV_NOHUGEPAGE);
  if (mapping == nullptr) return nullptr;
  holes.Add({mapping, kSharedMapping});
  return holes.Take(bytes);
}

void HostMemory::Free(void* data, size_t bytes) noexcept {
  if (bytes >= kHugePage) return UnmapPages(data, bytes);
  if (kSmallChunksUseMalloc) return std::free(data);
  const Range range(static_cast<std::byte*>(data), AlignUp(bytes, kAlignment));
  HolesFor(range.size()).Add(range);
  unpurged_[unpurged_count_++] = range;
  unpurged_bytes_ += range.size();
  if (unpurged_count_ == unpurged_.size() || unpurged_bytes_ > kHugePage)
    GiveBack(2 * kSharedMapping);
}

// Smaller holes stay mapped, since each gap counts against the limit on mappings.
void HostMemory::Purge() noexcept { GiveBack(64 * PageSize()); }

void HostMemory::GiveBack(size_t least_unmapped) noexcept {
  for (const Range freed : std::span(unpurged_).first(unpurged_count_)) {
    HolesFor(freed.size()).Purge(freed);
  }
  unpurged_count_ = unpurged_bytes_ = 0;
  for (Holes& holes : holes_) holes.Unmap(least_unmapped);
}

}  // namespace tally::internal
