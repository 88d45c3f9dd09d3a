#include "tally/backend/cpu/convolution/slices.h"

#include <atomic>
#include <bit>
#include <cmath>

#include "absl/container/fixed_array.h"

namespace tally::internal {
namespace {

constexpr int64_t kLeastSlices = 4;  // Whatever space they need, if the work repays them.
constexpr int64_t kUsualSlices = 16;
constexpr int64_t kLeastSliceCost = int64_t{1} << 19;
constexpr int64_t kMostSlices = 256;
constexpr int64_t kSpareFloats = int64_t{1} << 19;  // So much workspace is small beside any call.
constexpr int64_t kLeastWeightSlicePixels = 512;

// So many tasks share out evenly among the usual numbers of threads.
int64_t EvenCount(int64_t most) {
  if (most >= 8) return most / 8 * 8;
  return static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(std::max<int64_t>(most, 1))));
}

}  // namespace

int64_t WorthwhileSlices(const Convolution& conv) {
  return EvenCount(std::min(conv.Cost() / kLeastSliceCost, kUsualSlices));
}

int64_t MostSlices(const Convolution& conv, int64_t scratch) {
  // In eighths, so that a dry run of any size cannot overflow.
  const int64_t images = conv.x.size() / 8 + conv.y.size() / 8;
  const int64_t operands = images + conv.weight.size() / 16 + kSpareFloats / 8;
  const int64_t usual =
      std::min(WorthwhileSlices(conv), std::max(operands / DivideUp(scratch, 8), kLeastSlices));
  // Slices grow in number as they do in size.
  const auto repaid =
      static_cast<int64_t>(std::sqrt(static_cast<double>(conv.Cost()) / kLeastSliceCost));
  return EvenCount(std::max(usual, std::min({repaid, images / scratch, kMostSlices})));
}

int64_t MostWeightSlices(const Convolution& conv) {
  return EvenCount(DivideUp(conv.y.size() / conv.y.shape[1], kLeastWeightSlicePixels));
}

// The slots in use lie as far apart as they can. Otherwise a core's prefetcher runs on into its
// neighbour's scratch space, and the two caches fight over it.
void ForEachInSlots(int64_t count, int64_t slots, const Parallel& parallel,
                    absl::FunctionRef<void(int64_t, int64_t)> body) {
  const int64_t tasks = std::min(count, slots);
  const int64_t used = std::min<int64_t>(tasks, parallel.threads());
  struct alignas(kCpuAlignment) Slot {
    std::atomic<bool> taken = false;
  };
  // No pass has more slots, so this leaves the heap alone.
  absl::FixedArray<Slot, 2 * kMostSlices> all(used);
  parallel.For(tasks, [&](int64_t task) {
    int64_t own = task * used / tasks;  // A thread starts on such a share of a loop.
    while (all[own].taken.exchange(true, std::memory_order_acquire)) own = (own + 1) % used;
    for (int64_t i = count * task / tasks; i < count * (task + 1) / tasks; ++i) {
      body(i, own * (tasks / used));
    }
    all[own].taken.store(false, std::memory_order_release);
  });
}

void AddSlices(float* first, int64_t stride, int64_t slices, int64_t size,
               const Parallel& parallel) {
  if (slices == 1) return;
  parallel.ForRanges(size, 4 * kTaskElements / kUsualSlices, [=](int64_t begin, int64_t end) {
    for (int64_t slice = 1; slice < slices; ++slice) {
      for (int64_t i = begin; i < end; ++i) first[i] += first[slice * stride + i];
    }
  });
}

void FinishAllPixels(const Convolution& conv, const Parallel& parallel) {
  if (conv.finish == nullptr) return;
  const int64_t channels = conv.result().shape[1];
  parallel.ForRanges(conv.result().size() / channels, DivideUp(kTaskElements / 4, channels),
                     [&](int64_t begin, int64_t end) { FinishPixels(conv, begin, end - begin); });
}

}  // namespace tally::internal
