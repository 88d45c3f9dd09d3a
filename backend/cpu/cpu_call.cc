#include "tally/backend/cpu/cpu_call.h"

#include <algorithm>

#include "tally/base/tensor_spec.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tally::internal {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kFlushBits = 0x8040;  // MXCSR: flush to zero, denormals are zero.
uint64_t FloatMode() { return _mm_getcsr(); }
void SetFloatMode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kFlushBits = uint64_t{1} << 24;  // FPCR: flush to zero.
uint64_t FloatMode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void SetFloatMode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
#error "Tally supports x86-64 and AArch64"
#endif

}  // namespace

FlushDenormals::FlushDenormals() : previous_(FloatMode()) {
  if ((previous_ & kFlushBits) != kFlushBits) SetFloatMode(previous_ | kFlushBits);
}

FlushDenormals::~FlushDenormals() {
  if ((previous_ & kFlushBits) != kFlushBits) SetFloatMode(previous_);
}

void Parallel::For(int64_t count, absl::FunctionRef<void(int64_t)> body) const {
  const auto flushed = [body](int64_t index) {
    const FlushDenormals flush;
    body(index);
  };
  if (count > 1 && executor_ != nullptr) return executor_->ParallelFor(count, flushed);
  for (int64_t index = 0; index < count; ++index) flushed(index);
}

void Parallel::ForRanges(int64_t size, int64_t grain,
                         absl::FunctionRef<void(int64_t, int64_t)> body) const {
  For(DivideUp(size, grain),
      [=](int64_t index) { body(index * grain, std::min(size, (index + 1) * grain)); });
}

}  // namespace tally::internal
