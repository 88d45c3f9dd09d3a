// A steady loop leaves the heap alone. Sanitizers bring an operator new of their own.

#include "absl/base/config.h"

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

#include <cstdlib>
#include <functional>
#include <new>

#include "tests/support/runtime_test.h"

namespace {

thread_local int heap_requests = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++heap_requests;
  if (void* block = std::malloc(bytes == 0 ? 1 : bytes)) return block;
  throw std::bad_alloc();
}
void operator delete(void* block) noexcept { std::free(block); }
void operator delete(void* block, size_t /*bytes*/) noexcept { std::free(block); }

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

}  // namespace
}  // namespace tally::testing

#endif
