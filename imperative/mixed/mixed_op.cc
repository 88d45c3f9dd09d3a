#include "tally/imperative/mixed/mixed_op.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tally/imperative/mixed/widening.h"

namespace tally::internal {
namespace {

SmallVector<int, 4> PlacesOfBFloat16(InputSpecs specs) {
  SmallVector<int, 4> places;
  for (int i = 0; i < std::ssize(specs); ++i) {
    if (specs[i].dtype == DType::kBFloat16) places.push_back(i);
  }
  return places;
}

SmallVector<int, 4> PlacesOfRounded(const Operator& op, InputSpecs inputs) {
  SmallVector<int, 4> places;
  if (!IsNarrow(op, inputs)) return places;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const bool is_weight = op.KindOf(i, inputs[i]) == InputKind::kWeight;
    if (is_weight && inputs[i].dtype == DType::kFloat32) places.push_back(i);
  }
  return places;
}

}  // namespace

Specs Widened(InputSpecs specs) {
  Specs widened(specs.begin(), specs.end());
  for (TensorSpec& spec : widened) spec.dtype = Widened(spec.dtype);
  return widened;
}

bool IsNarrow(const Operator& op, InputSpecs inputs) {
  bool narrow = false;
  for (int i = 0; i < std::ssize(inputs); ++i) {
    const InputKind kind = op.KindOf(i, inputs[i]);
    if (kind == InputKind::kWeight || kind == InputKind::kExact) continue;
    if (inputs[i].dtype == DType::kFloat32) return false;
    narrow |= inputs[i].dtype == DType::kBFloat16;
  }
  return narrow;
}

MixedOp::MixedOp(const Operator& inner, InputSpecs inputs, InputSpecs outputs, const Target& target)
    : inner_(inner.Clone()),
      bfloat16_inputs_(PlacesOfBFloat16(inputs)),
      bfloat16_outputs_(PlacesOfBFloat16(outputs)),
      rounded_(PlacesOfRounded(inner, inputs)),
      is_direct_(inner.TakesBFloat16(inputs, outputs, target)),
      takes_epilogue_(is_direct_ && !target.is_gpu && inner.TakesEpilogue()) {
  if (!is_direct_ && inner.formula()) chain_ = ConvertingChain(inner, inputs, outputs.front());
}

Attributes MixedOp::attributes() const {
  Attributes all = inner_->attributes();
  const auto add = [&](std::string_view name, const Places& places) {
    if (!places.empty()) all.emplace_back(name, std::vector<int64_t>(places.begin(), places.end()));
  };
  add("bfloat16_inputs", bfloat16_inputs_);
  add("bfloat16_outputs", bfloat16_outputs_);
  add("rounded_inputs", rounded_);
  if (widens()) all.emplace_back("widened", true);
  return all;
}

// A Widening is planned anew in each launch.
OpTraits MixedOp::traits() const {
  OpTraits traits = inner_->traits();
  traits.uses_heap |= widens();
  return traits;
}

Specs MixedOp::Infer(InputSpecs inputs) const {
  Specs results = inner_->Infer(Widened(inputs));
  for (const int output : bfloat16_outputs_) results[output].dtype = DType::kBFloat16;
  return results;
}

Specs MixedOp::AsKernelSees(InputSpecs specs) const {
  return is_direct_ ? Specs(specs.begin(), specs.end()) : Widened(specs);
}

size_t MixedOp::WorkspaceOn(InputSpecs inputs, const Target& target) const {
  if (!widens()) return is_direct_ ? inner_->WorkspaceBytes(inputs, target) : 0;
  return Widening(*inner_, rounded_, inputs, Infer(inputs), target).workspace_bytes();
}

int64_t MixedOp::Cost(InputSpecs inputs, InputSpecs outputs) const {
  return inner_->Cost(AsKernelSees(inputs), AsKernelSees(outputs));
}

bool MixedOp::AcceptsLayout(int input, const TensorSpec& spec) const {
  return inner_->AcceptsLayout(input, AsKernelSees({&spec, 1}).front());
}

// What one part hands to the next must not be rounded on the way, as it is not in the whole call.
Splits MixedOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  Splits splits = inner_->SplitsOf(AsKernelSees(inputs), AsKernelSees(outputs));
  const auto is_rounded = [&](int output) { return outputs[output].dtype == DType::kBFloat16; };
  std::erase_if(splits, [&](const Split& split) {
    return (split.sum != Split::kNoSum && is_rounded(0)) ||
           (!is_direct_ && std::ranges::any_of(split.carries, is_rounded, &Split::Carry::output));
  });
  return splits;
}

std::shared_ptr<const Operator> MixedOp::ForPart(const CallPart& part) const {
  const Specs inputs =
      is_direct_ ? AsKernelSees(part.inputs) : Widening::CopiesOf(rounded_, part.inputs);
  const Specs outputs = AsKernelSees(part.outputs);
  std::shared_ptr<const Operator> inner =
      inner_->ForPart({part.split, inputs, outputs, part.begin, part.end, part.units});
  if (!inner) return nullptr;
  auto op = std::make_shared<MixedOp>(*this);
  op->inner_ = std::move(inner);
  return op;
}

std::optional<Operator::TwoCalls> MixedOp::AsTwoCalls(InputSpecs inputs) const {
  if (!bfloat16_outputs_.empty()) return std::nullopt;
  std::optional<TwoCalls> calls = inner_->AsTwoCalls(Widened(inputs));
  if (!calls) return std::nullopt;
  auto rows = std::make_shared<MixedOp>(*this);
  rows->inner_ = std::move(calls->rows);
  return TwoCalls{std::move(rows), std::move(calls->rest)};
}

void MixedOp::Launch([[maybe_unused]] const CudaCall& call) const {
  if constexpr (kWithCuda) Run(call);
}

}  // namespace tally::internal
