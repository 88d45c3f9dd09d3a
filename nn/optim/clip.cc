#include "tally/nn/clip.h"

#include <set>
#include <string_view>

#include "tally/base/op_scope.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/record.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/bounds.h"
#include "tally/ops/powers.h"
#include "tally/ops/reduce.h"

namespace tally::nn {
namespace {

std::vector<NDArray> GradientsToClip(const std::vector<NamedParameter>& parameters,
                                     std::string_view caller, double limit) {
  if (!(limit > 0)) internal::Reject(caller, ": the limit is ", limit, ", but must be positive");
  std::vector<NDArray> gradients;
  std::set<const internal::GradientSlot*> seen;
  for (const auto& [key, parameter] : parameters) {
    const auto slot = parameter.has_value() ? internal::SlotOf(parameter.value()) : nullptr;
    if (slot == nullptr || !seen.insert(slot.get()).second) continue;
    if (slot->fresh.Get()) gradients.push_back(slot->gradient);
  }
  if (gradients.empty()) {
    internal::Reject(caller, ": there are no gradients to clip; call it between Backward and Step");
  }
  return gradients;
}

}  // namespace

NDArray ClipGradNorm(const std::vector<NamedParameter>& parameters, double max_norm,
                     const Name& name) {
  constexpr double kEpsilon = 1e-6;  // As in PyTorch.
  std::vector<NDArray> gradients = GradientsToClip(parameters, "ClipGradNorm", max_norm);
  const PauseRecording pause;
  const internal::OpScope scope("clip_grad_norm", name);
  NDArray squares;
  for (const NDArray& gradient : gradients) {
    const NDArray part = Sum(gradient * gradient);
    squares = squares.defined() ? squares + part : part;
  }
  NDArray norm = Sqrt(squares);
  const NDArray scale = Minimum(max_norm / (norm + kEpsilon), 1);
  for (NDArray& gradient : gradients) gradient *= scale;
  return norm;
}

void ClipGradValue(const std::vector<NamedParameter>& parameters, double limit, const Name& name) {
  std::vector<NDArray> gradients = GradientsToClip(parameters, "ClipGradValue", limit);
  const PauseRecording pause;
  const internal::OpScope scope("clip_grad_value", name);
  for (NDArray& gradient : gradients) gradient.CopyFrom(Clip(gradient, -limit, limit));
}

}  // namespace tally::nn
