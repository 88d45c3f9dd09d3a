#include "tally/storage/host_memory.h"

#include <algorithm>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "tests/support/runtime_test.h"

namespace tally::internal {
namespace {

TEST(HostMemory, ChunksAreAlignedAndKeepTheirBytesWhileOthersGo) {
  HostMemory memory;
  std::mt19937 random(3);
  std::vector<std::span<char>> chunks;
  const auto mark_of = [](std::span<char> chunk) { return static_cast<char>(chunk.size() | 1); };
  const auto free_any = [&] {
    std::swap(chunks[random() % chunks.size()], chunks.back());
    const std::span<char> chunk = chunks.back();
    chunks.pop_back();
    bool intact = chunk.back() == mark_of(chunk);
    for (size_t at = 0; at < chunk.size(); at += 512) intact &= chunk[at] == mark_of(chunk);
    EXPECT_TRUE(intact);
    memory.Free(chunk.data(), chunk.size());
  };
  for (int i = 0; i < 4000; ++i) {
    const size_t unit = random() % 8 == 0 ? 4096 : 1;
    const size_t bytes = (random() % (size_t{1} << random() % 23) / unit + 1) * unit;
    char* const data = static_cast<char*>(memory.Allocate(bytes));
    ASSERT_NE(data, nullptr);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(data) % HostMemory::kAlignment, 0);
    chunks.emplace_back(data, bytes);
    std::fill_n(data, bytes, mark_of(chunks.back()));
    while (chunks.size() > 100 + random() % 400) free_any();
    if (random() % 200 == 0) memory.Purge();
  }
  while (!chunks.empty()) free_any();
}

}  // namespace
}  // namespace tally::internal
