// How an operator lets a graph fuse the elementwise calls that read its result into its own kernel.
#pragma once

#include "tally/ops/fused/chain.h"

namespace tally::internal {

// A chain to apply to a kernel's first output, or nothing. That output is float32, or on the CPU
// bfloat16. It is dense, and `nest` visits it in the order of its memory, so an element is known by
// its offset.
struct Epilogue {
  bool empty() const { return chain == nullptr; }

  // A CPU kernel calls this once for each element, when it has stored the final value and that is
  // still in the cache.
  void Apply(const LoopRows& elements) const;

  // On a GPU, this applies it to all of an output that a library has stored.
  void Apply(const CudaCall& call) const;

  const Chain* chain = nullptr;
  const LoopNest* nest = nullptr;
  LoopOperands
      operands{};   // The chain's result, which may be the kernel's output, then its inputs.
  int product = 0;  // Which of these operands is the input that the kernel makes.
};

// An operator whose kernels take an epilogue. Derive from ProducerOp.
class Producer : public Operator {
 public:
  bool TakesEpilogue() const override { return true; }

  virtual void Produce(const CpuCall& call, const Epilogue& epilogue) const = 0;
  virtual void Produce(const CudaCall& call, const Epilogue& epilogue) const = 0;
};

// `Derived` is pure, has one output and takes no indices. Its two `Run`s end in
// `const Epilogue& epilogue = {}`.
template <typename Derived, typename Base = Producer>
class ProducerOp : public Op<Derived, Base> {
 public:
  using Op<Derived, Base>::Op;

  void Produce(const CpuCall& call, const Epilogue& epilogue) const final {
    static_assert(Derived::kTraits.pure() && !Derived::kTraits.checks_indices);
    static_cast<const Derived&>(*this).Run(call, epilogue);
  }
  void Produce([[maybe_unused]] const CudaCall& call,
               [[maybe_unused]] const Epilogue& epilogue) const final {
    if constexpr (kWithCuda) static_cast<const Derived&>(*this).Run(call, epilogue);
  }
};

}  // namespace tally::internal
