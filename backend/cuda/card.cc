#include "tally/backend/cuda/card.h"

#include <cuda_runtime_api.h>
#include <unistd.h>

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "tally/backend/backends.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

// Locks are taken in this order: a backend's, `reclaimers_mutex`, a pool's, `capture_mutex`.
struct Card {
  std::mutex reclaimers_mutex;
  std::map<const void*, MemorySource::Reclaimer> reclaimers;
  std::mutex capture_mutex;
};

Card& CardAt(int index) {
  struct Cards {
    std::mutex mutex;
    std::map<int, Card> by_index;
  };
  static auto* const cards = new Cards;  // It outlives static Runtimes.
  const std::scoped_lock lock(cards->mutex);
  return cards->by_index[index];
}

Card& CurrentCard() {
  int index = 0;
  cudaGetDevice(&index);  // This fails only where no capture can begin.
  return CardAt(index);
}

thread_local Card* locked_card = nullptr;

}  // namespace

GpuCount CountGpus() {
  static std::atomic<pid_t> starter = 0;  // Even counting starts CUDA.
  if (starter != 0 && starter != getpid()) {
    return {0,
            "CUDA was started before fork(), and cannot start again in the child; fork before the "
            "first use or count of GPUs, or exec a new program"};
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) {
    starter = getpid();
    return {count, "CUDA finds no device"};
  }
  cudaGetLastError();
  const bool no_driver = status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary;
  return {0, no_driver ? Message("there is no NVIDIA driver for CUDA ", CUDART_VERSION / 1000)
                       : Message("CUDA says: ", cudaGetErrorString(status))};
}

void SetCardReclaimer(int index, const void* owner, const MemorySource::Reclaimer& reclaim) {
  Card& card = CardAt(index);
  const std::scoped_lock lock(card.reclaimers_mutex);
  card.reclaimers.erase(owner);
  if (reclaim) card.reclaimers.emplace(owner, reclaim);
}

bool FreeCachedMemory() {
  if (CaptureLock::IsHeldByThisThread()) return false;
  Card& card = CurrentCard();
  const std::scoped_lock lock(card.reclaimers_mutex);
  bool freed = false;
  for (const auto& [owner, reclaim] : card.reclaimers) freed |= reclaim();
  return freed;
}

CaptureLock::CaptureLock() {
  Card& card = CurrentCard();
  card.capture_mutex.lock();
  locked_card = &card;
}

CaptureLock::~CaptureLock() { std::exchange(locked_card, nullptr)->capture_mutex.unlock(); }

bool CaptureLock::IsHeldByThisThread() { return locked_card != nullptr; }

}  // namespace tally::internal
