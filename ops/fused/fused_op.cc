#include "tally/ops/fused/fused_op.h"

#include <utility>

#include "tally/imperative/builtin/elementwise.h"

namespace tally::internal {

Specs ChainOp::Infer(InputSpecs inputs) const { return InferElementwise(inputs, Types::kFloating); }

void ChainOp::Launch(const CpuCall& call) const {
  ForEachRun(call, [&](const ContiguousRun& run) { chain_.Map(run); });
}

void ChainOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) chain_.Run(call);
}

FinishedOp::FinishedOp(Parts parts)
    : parts_(std::move(parts)),
      producer_(&dynamic_cast<const Producer&>(*parts_.producer)),
      name_(Message(parts_.producer->name(), "+", parts_.chain.name())) {}

// The producer writes before the chain reads, so the chain's inputs must stay apart.
bool FinishedOp::MayOverwrite(int input) const {
  return std::cmp_less(input, parts_.producer_inputs) && parts_.producer->MayOverwrite(input);
}

void FinishedOp::Launch(const CpuCall& call) const { Produce(call); }

void FinishedOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

}  // namespace tally::internal
