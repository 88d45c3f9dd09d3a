// How an operator lets a graph fuse the elementwise calls that read its result into its own kernel.
#pragma once

#include <array>
#include <cstdint>

#include "tally/ops/fused/chain.h"

namespace tally::internal {

// A chain to apply to a kernel's first output, or nothing. All its arrays are float32, and lie in
// memory as that output does, so an element is known by its offset.
struct Epilogue {
  bool empty() const { return chain == nullptr; }

  // A CPU kernel calls this once for each element, when it has stored the final value and that is
  // still in the cache. The elements are `rows` runs of `width`, which start `row_stride` apart.
  void Finish(int64_t first, int64_t width, int64_t rows, int64_t row_stride) const;

  const Chain* chain = nullptr;
  std::array<const float*, Chain::kMaxInputs> inputs{};  // One is the kernel's output.
  float* result = nullptr;                               // That too, unless others need it.
};

// An operator whose kernels take an epilogue. Derive from ProducerOp.
class Producer {
 public:
  virtual void Produce(const CpuCall& call, const Epilogue& epilogue) const = 0;
  virtual void Produce(const CudaCall& call, const Epilogue& epilogue) const = 0;

 protected:
  ~Producer() = default;
};

// `Derived` has one output, and its two `Run`s end in `const Epilogue& epilogue = {}`.
template <typename Derived>
class ProducerOp : public Op<Derived>, public Producer {
 public:
  void Produce(const CpuCall& call, const Epilogue& epilogue) const final {
    static_cast<const Derived&>(*this).Run(call, epilogue);
  }
  void Produce([[maybe_unused]] const CudaCall& call,
               [[maybe_unused]] const Epilogue& epilogue) const final {
    if constexpr (kWithCuda) static_cast<const Derived&>(*this).Run(call, epilogue);
  }
};

}  // namespace tally::internal
