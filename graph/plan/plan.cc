#include "tally/graph/plan/plan.h"

#include <algorithm>

namespace tally::internal {
namespace {

constexpr int kNoTenancy = -1;

std::vector<size_t> LastUses(const PlanRequest& request) {
  std::vector<size_t> last(request.values.size());
  for (size_t time = 0; time < request.calls.size(); ++time) {
    const TracedCall& call = request.calls[time];
    for (const ValueView& view : call.inputs) last[view.value] = time;
    for (const ValueView& view : call.outputs) last[view.value] = time;
    if (call.workspace) last[call.workspace->value] = time;
  }
  for (size_t value = 0; value < last.size(); ++value) {
    if (request.lifetimes[value] == Lifetime::kBeyond) last[value] = request.calls.size();
  }
  return last;
}

// Whether the first output of `call` may be written over all of `value`.
bool CanOverwrite(const TracedCall& call, int value, const PlanRequest& request) {
  const ValueView& output = call.outputs.front();
  if (request.values[value].bytes != request.values[output.value].bytes) return false;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    const ValueView& input = call.inputs[i];
    if (input.value != value) continue;
    if (request.gluon_rules && i > 0) return false;  // MXNet: the first input, with one use left.
    if (!call.op->MayOverwrite(static_cast<int>(i)) || input.offset != 0 ||
        input.spec.dtype != output.spec.dtype || !input.spec.SameLayout(output.spec)) {
      return false;
    }
  }
  return true;
}

std::vector<Tenancy> FindTenancies(const PlanRequest& request) {
  const std::vector<size_t> last = LastUses(request);
  std::vector<Tenancy> tenancies;
  std::vector<int> tenancy_of(request.values.size(), kNoTenancy);
  for (size_t time = 0; time < request.calls.size(); ++time) {
    const TracedCall& call = request.calls[time];
    const auto move_in = [&](int value, int tenancy) {
      if (request.lifetimes[value] == Lifetime::kElsewhere || tenancy_of[value] != kNoTenancy)
        return;
      if (tenancy == kNoTenancy) {
        tenancy = static_cast<int>(tenancies.size());
        tenancies.push_back({.bytes = request.values[value].bytes});
      }
      tenancy_of[value] = tenancy;
      tenancies[tenancy].tenants.push_back({value, time});
      tenancies[tenancy].last = last[value];
    };
    const auto spent = std::ranges::find_if(call.inputs, [&](const ValueView& input) {
      return tenancy_of[input.value] != kNoTenancy && last[input.value] == time &&
             CanOverwrite(call, input.value, request);
    });
    if (spent != call.inputs.end()) move_in(call.outputs.front().value, tenancy_of[spent->value]);
    for (const ValueView& output : call.outputs) move_in(output.value, kNoTenancy);
    if (call.workspace) move_in(call.workspace->value, kNoTenancy);
  }
  return tenancies;
}

}  // namespace

Plan MakePlan(const PlanRequest& request) {
  const std::vector<Tenancy> tenancies = FindTenancies(request);
  if (tenancies.empty()) return {};
  return request.gluon_rules ? AssignSlotsAsMxnet(tenancies, request)
                             : PackIntoArena(tenancies, request);
}

}  // namespace tally::internal
