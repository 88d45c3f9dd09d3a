#include "tally/graph/plan/plan.h"

#include <iterator>
#include <utility>

#include "tally/base/message.h"
#include "tally/graph/ir/ir.h"

namespace tally::internal {

Plan::Plan(const Ir& ir)
    : input_count(static_cast<int>(ir.inputs.size())), locations(ir.storages.size()) {
  for (int input = 0; input < input_count; ++input) {
    locations[ir.values[ir.inputs[input]].storage].buffer = input;
  }
}

int Plan::Allocate(Allocation allocation) {
  allocations.push_back(std::move(allocation));
  return stages.back().acquire.emplace_back(input_count + std::ssize(allocations) - 1);
}

std::string Print(const Ir& ir, const Plan& plan) {
  const auto name_of = [&](int buffer) {
    if (buffer < plan.input_count) return Message("%", buffer);
    return plan.AllocationOf(buffer).parts ? "arena" : Message("buffer", buffer - plan.input_count);
  };
  Annotations annotations;
  for (const auto& [buffer, offset] : plan.locations) {
    annotations.places.push_back(name_of(buffer) + (offset == 0 ? "" : Message("+", offset)));
  }
  NodeId begin = 0;
  for (const Plan::Stage& stage : plan.stages) {
    std::string& heading = annotations.headings[std::exchange(begin, stage.end)] = "stage";
    for (const int buffer : stage.acquire) {
      heading += Message(" ", name_of(buffer), "=", plan.AllocationOf(buffer).bytes);
    }
  }
  return Print(ir, annotations);
}

}  // namespace tally::internal
