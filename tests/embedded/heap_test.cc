// A steady loop leaves the heap alone. This program is linked without oneDNN.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <new>
#include <thread>

#include "tally/backend/cpu/convolution/slices.h"
#include "tally/engine/executor.h"
#include "tally/profiler/process_memory.h"
#include "tests/support/runtime_test.h"

namespace {

std::atomic<int> heap_requests = 0;  // Of all threads.

void* Counted(void* block) {
  ++heap_requests;
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

}  // namespace

void* operator new(size_t bytes) { return Counted(std::malloc(bytes == 0 ? 1 : bytes)); }
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto step = static_cast<size_t>(alignment);
  return Counted(std::aligned_alloc(step, (bytes / step + 1) * step));
}
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept { std::free(block); }

namespace tally::testing {
namespace {

using HeapTest = RuntimeTest;

int SteadyHeapRequests(const std::function<void()>& step) {
  for (int warm_up = 0; warm_up < 3; ++warm_up) step();
  const int before = heap_requests;
  step();
  return heap_requests - before;
}

TEST_F(HeapTest, ReadingValuesIsCounted) {
  const NDArray x = Counting({4});
  EXPECT_GT(SteadyHeapRequests([&] { Values(x); }), 0);
}

TEST_F(HeapTest, SmallOperatorsAndViewsAllocateNothing) {
  NDArray x = Counting({4, 4});
  const auto step = [&] { x += Tanh(Transpose(x) * Slice(x, 0, 0, 1)) - Reshape(x, {-1, 4}); };
  EXPECT_EQ(SteadyHeapRequests(step), 0);
}

TEST_F(HeapTest, RecordingAndBackwardAllocateNothing) {
  nn::Sequential net = SmallMlp(cpu_);
  const NDArray x = Counting({4, 4});
  const NDArray target = Counting({4, 3});
  const auto step = [&] {
    const Record record;
    MeanSquaredError(net(x), target).Backward();
  };
  EXPECT_EQ(SteadyHeapRequests(step), 0);
}

// Claims the threads of a large machine, and runs loops on this one.
class WideExecutor final : public internal::Executor {
 public:
  void Submit(internal::Job& /*job*/) override { ADD_FAILURE(); }
  void Wait(absl::FunctionRef<void(internal::Waker&)> /*arm*/) override { ADD_FAILURE(); }
  void ParallelFor(int64_t count, absl::FunctionRef<void(int64_t)> body) override {
    for (int64_t index = 0; index < count; ++index) body(index);
  }
  int threads() const override { return 512; }
  bool PrefersCaller(int64_t /*cost*/) const override { return true; }
};

TEST_F(HeapTest, TheSlotsOfAConvolutionAllocateNothingOnManyThreads) {
  WideExecutor executor;
  int64_t slot_sum = 0;
  const auto step = [&] {
    slot_sum = 0;
    internal::ForEachInSlots(512, 512, internal::Parallel(executor),
                             [&](int64_t /*index*/, int64_t slot) { slot_sum += slot; });
  };
  EXPECT_EQ(SteadyHeapRequests(step), 0);
  EXPECT_EQ(slot_sum, 511 * 512 / 2);
}

// It has a convolution of each kind, and kernels that are large enough to go to the workers.
class ReplayHeapTest : public ::testing::Test {
 protected:
  ReplayHeapTest() {
    net_.Add(nn::Conv2d(16, 5, {.padding = 2}));
    net_.Add(nn::BatchNorm());
    net_.Add(nn::Activation(nn::Act::kRelu));
    net_.Add(nn::Conv2d(16, 3, {.padding = 1}));
    net_.Add(nn::MaxPool2d(2));
    net_.Add(nn::Conv2d(16, 3, {.padding = 1, .groups = 16}));
    net_.Add(nn::Conv2d(32, 3, {.stride = 2}));
    net_.Add(nn::Flatten());
    net_.Add(nn::Dropout(0.25));
    // So many parameters make the lists of the graph's buffers longer than a page.
    for (int layer = 0; layer < 40; ++layer) net_.Add(nn::Dense(10));
    net_.Initialize(cpu_);
  }

  // The requests of as many steps as take each queue through several blocks. The workers leave
  // their threads in between. Threads may start late, so the first round without a request counts.
  int SteadyRequests(const std::function<void()>& step) {
    int requests = -1;
    for (int round = 0; round < 10 && requests != 0; ++round) {
      const int before = heap_requests;
      for (int i = 0; i < 48; ++i) {
        step();
        if (i % 4 == 3) runtime_.WaitAll();
        if (i % 16 == 15) std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      requests = heap_requests - before;
    }
    return requests;
  }

  Runtime runtime_{{.threads = 3}};
  Device cpu_ = runtime_.cpu();
  nn::Sequential net_;
  NDArray images_ = RandomNormal(cpu_, {4, 3, 12, 12});
  NDArray labels_ = RandomInt(cpu_, {4}, 0, 10);
};

TEST_F(ReplayHeapTest, ACapturedTrainingStepAllocatesNothing) {
  nn::Adam adam(net_.Parameters());
  const auto step =
      Capture([&](const NDArray& x, const NDArray& y) { return TrainStep(net_, adam, x, y); });
  const auto first_loss = step(images_, labels_).Item<float>();
  EXPECT_EQ(SteadyRequests([&] { step(images_, labels_).Item<float>(); }), 0);
  EXPECT_EQ(SteadyRequests([&] { step(images_, labels_); }), 0);
  EXPECT_LT(step(images_, labels_).Item<float>(), first_loss);
  EXPECT_EQ(internal::ProcessMemory::Measure().convolution_plans, 0);
}

TEST_F(ReplayHeapTest, ATupleOfResultsAllocatesNothing) {
  const auto both = Capture([&](const NDArray& x) { return std::tuple(net_(x), Mean(x)); });
  EXPECT_EQ(SteadyRequests([&] { both(images_); }), 0);
}

TEST_F(ReplayHeapTest, AHybridizedNetAndItsBackwardAllocateNothing) {
  net_.Hybridize();
  EXPECT_EQ(SteadyRequests([&] { net_(images_); }), 0);
  const auto backward = [&] {
    const Record record;
    const NDArray scores = net_(images_);
    scores.Backward(scores.Detach());
  };
  EXPECT_EQ(SteadyRequests(backward), 0);
}

}  // namespace
}  // namespace tally::testing
