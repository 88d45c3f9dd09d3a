#include "tests/cuda_sim/grid.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <boost/context/detail/fcontext.hpp>
#include <csignal>
#include <cstring>
#include <span>
#include <vector>

#include "tests/cuda_sim/refusal.h"

namespace tally::sim {

// __shared__ variables are thread-local, and the kernels are linked between these two.
extern thread_local char shared_begin;
extern thread_local char shared_end;

namespace {

// Unlike Boost's fiber class, its bare contexts can be abandoned from a signal handler.
namespace fibers = boost::context::detail;

constexpr int kMostThreads = 1024;

void PoisonSharedMemory() {
  const auto begin = reinterpret_cast<uintptr_t>(&shared_begin);
  const auto end = reinterpret_cast<uintptr_t>(&shared_end);
  Require(begin < end, cudaErrorLaunchFailure, "the linker has reordered the kernels");
  std::memset(reinterpret_cast<void*>(begin), 0xFF, end - begin);
}

fibers::fcontext_t NewFiber(int slot, void (*entry)(fibers::transfer_t)) {
  constexpr size_t kGuardBytes = size_t{64} << 10;
  constexpr size_t kStackBytes = size_t{128} << 10;
  static std::array<std::byte*, kMostThreads> stacks{};
  std::byte*& stack = stacks[slot];
  if (stack == nullptr) {
    void* pages =
        mmap(nullptr, kGuardBytes + kStackBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    Require(pages != MAP_FAILED, cudaErrorLaunchFailure, "the host has no memory for a stack");
    stack = static_cast<std::byte*>(pages) + kGuardBytes;
    mprotect(stack, kStackBytes, PROT_READ | PROT_WRITE);
  }
  const size_t size = kStackBytes - slot % 64 * 448;  // Staggered, to spread over the cache.
  return fibers::make_fcontext(stack + size, size, entry);
}

enum class ThreadState { kReady, kAtShuffle, kAtBarrier, kDone };

struct Thread {
  uint3 index;
  ThreadState state;
  fibers::fcontext_t fiber;
  int line;
  unsigned mask;
  int source_lane;
  uint64_t offered;
  uint64_t received;
};

class GridRun;
GridRun* grid_run = nullptr;
thread_local bool in_kernel = false;

class GridRun {
 public:
  GridRun(dim3 block, const std::function<void()>& body, const GridOptions& options)
      : body_(body), options_(options), threads_(block.x * block.y * block.z) {
    for (unsigned i = 0; i < threads_.size(); ++i) {
      threads_[i].index = {i % block.x, i / block.x % block.y, i / block.x / block.y};
    }
  }

  size_t InOrder(size_t i, size_t count) const { return options_.backwards ? count - 1 - i : i; }

  void RunBlock() {
    ForEachWarp([&] {
      for (unstarted_ = warp_.size(); unstarted_ > 0;) {
        Resume(NewFiber(&warp_[unstarted_ - 1] - threads_.data(), StartThreads));
      }
      SettleWarp();
    });
    bool used_barrier = false;
    while (PassBarrier()) {
      used_barrier = true;
      ForEachWarp([&] { SettleWarp(); });
    }
    if (used_barrier) PoisonSharedMemory();
  }

  int Lane() const { return static_cast<int>(current_ - warp_.data()); }

  void Barrier(int line) {
    if (!options_.drop_barriers) Suspend(ThreadState::kAtBarrier, line);
  }

  uint64_t Shuffle(unsigned mask, uint64_t bits, int source_lane, int line) {
    Thread& self = *current_;
    self.mask = mask;
    self.offered = bits;
    self.source_lane = source_lane;
    Suspend(ThreadState::kAtShuffle, line);
    return self.received;
  }

  // Never returns.
  void Abandon(int signal) {
    signal_ = signal;
    fibers::jump_fcontext(scheduler_, nullptr);
  }

 private:
  // One fiber runs thread after thread, until one of them has to wait and so keeps it.
  static void StartThreads(fibers::transfer_t from) {
    GridRun& run = *grid_run;
    run.scheduler_ = from.fctx;
    while (run.unstarted_ > 0) {
      Thread& thread =
          run.warp_[run.InOrder(run.warp_.size() - run.unstarted_--, run.warp_.size())];
      run.Enter(thread);
      run.body_();
      thread.state = ThreadState::kDone;
    }
    fibers::jump_fcontext(run.scheduler_, nullptr);
  }

  template <typename Visit>
  void ForEachWarp(Visit visit) {
    const size_t warps = (threads_.size() + kWarpLanes - 1) / kWarpLanes;
    for (size_t i = 0; i < warps; ++i) {
      const size_t first = InOrder(i, warps) * kWarpLanes;
      warp_ = {&threads_[first], std::min<size_t>(kWarpLanes, threads_.size() - first)};
      visit();
    }
  }

  void Enter(Thread& thread) {
    current_ = &thread;
    position.thread = thread.index;
  }

  void Resume(fibers::fcontext_t fiber) {
    in_kernel = true;
    const fibers::fcontext_t suspended = fibers::jump_fcontext(fiber, nullptr).fctx;
    in_kernel = false;
    current_->fiber = suspended;
    Require(signal_ != SIGSEGV, cudaErrorIllegalAddress, "illegal address in thread ",
            position.thread.x, " of block ", position.block.x);
    Require(signal_ == 0, cudaErrorMisalignedAddress, "misaligned address in thread ",
            position.thread.x, " of block ", position.block.x);
  }

  void Suspend(ThreadState state, int line) {
    current_->state = state;
    current_->line = line;
    scheduler_ = fibers::jump_fcontext(scheduler_, nullptr).fctx;
  }

  // Runs the warp until each of its threads is done or at a barrier.
  void SettleWarp() {
    do {
      for (size_t i = 0; i < warp_.size(); ++i) {
        Thread& thread = warp_[InOrder(i, warp_.size())];
        if (thread.state != ThreadState::kReady) continue;
        Enter(thread);
        Resume(thread.fiber);
      }
    } while (PassShuffle());
  }

  // Completes one shuffle at which all the lanes of its mask have arrived.
  bool PassShuffle() {
    const auto present = static_cast<unsigned>((uint64_t{1} << warp_.size()) - 1);
    int stuck_line = 0;
    for (const Thread& leader : warp_) {
      if (leader.state != ThreadState::kAtShuffle) continue;
      stuck_line = leader.line;
      unsigned arrived = 0;
      for (size_t lane = 0; lane < warp_.size(); ++lane) {
        const Thread& thread = warp_[lane];
        if (thread.state == leader.state && thread.mask == leader.mask &&
            thread.line == leader.line) {
          arrived |= 1U << lane;
        }
      }
      if (arrived != (leader.mask & present)) continue;
      for (size_t lane = 0; lane < warp_.size(); ++lane) {
        if ((arrived >> lane & 1) == 0) continue;
        Thread& thread = warp_[lane];
        const bool defined = (arrived >> thread.source_lane & 1) != 0;
        thread.received = defined ? warp_[thread.source_lane].offered : UINT64_MAX;
        thread.state = ThreadState::kReady;
      }
      return true;
    }
    Require(stuck_line == 0, cudaErrorLaunchFailure, "a warp diverges at the shuffle on line ",
            stuck_line);
    return false;
  }

  // False once all threads are done.
  bool PassBarrier() {
    const auto waiting = std::ranges::find(threads_, ThreadState::kAtBarrier, &Thread::state);
    if (waiting == threads_.end()) return false;
    for (Thread& thread : threads_) {
      Require(thread.state == ThreadState::kAtBarrier && thread.line == waiting->line,
              cudaErrorLaunchFailure, "a block diverges at the barrier on line ", waiting->line);
      thread.state = ThreadState::kReady;
    }
    return true;
  }

  const std::function<void()>& body_;
  GridOptions options_;
  std::vector<Thread> threads_;
  std::span<Thread> warp_;
  size_t unstarted_ = 0;  // Of the warp's threads.
  Thread* current_ = nullptr;
  fibers::fcontext_t scheduler_ = nullptr;
  int signal_ = 0;
};

void OnFault(int signal) {
  if (in_kernel) grid_run->Abandon(signal);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// The kernels are compiled to trap at a misaligned access.
bool CatchFaults() {
  struct sigaction action{};
  action.sa_handler = OnFault;
  action.sa_flags = SA_NODEFER;
  for (const int signal : {SIGSEGV, SIGILL, SIGTRAP}) sigaction(signal, &action, nullptr);
  return true;
}

}  // namespace

void RunGrid(dim3 grid, dim3 block, const std::function<void()>& thread,
             const GridOptions& options) {
  [[maybe_unused]] static const bool kCatching = CatchFaults();
  GridRun run(block, thread, options);
  grid_run = &run;
  position.grid_size = grid;
  position.block_size = block;
  PoisonSharedMemory();
  const size_t blocks = size_t{grid.x} * grid.y * grid.z;
  for (size_t i = 0; i < blocks; ++i) {
    const size_t n = run.InOrder(i, blocks);
    position.block = {static_cast<unsigned>(n % grid.x), static_cast<unsigned>(n / grid.x % grid.y),
                      static_cast<unsigned>(n / grid.x / grid.y)};
    run.RunBlock();
  }
}

int Lane() { return grid_run->Lane(); }

void Barrier(int line) { grid_run->Barrier(line); }

uint64_t Shuffle(unsigned mask, uint64_t bits, int source_lane, int line) {
  return grid_run->Shuffle(mask, bits, source_lane, line);
}

}  // namespace tally::sim
