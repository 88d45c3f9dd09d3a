#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "tally/base/guards.h"
#include "tally/nn/update_rule.h"
#include "tally/ops/update/update_op.h"

namespace tally::internal {

class GraphCache;

// What tells one optimizer from another.
struct UpdateMethod {
  std::string name;
  int moments = 0;  // Arrays of state for each parameter.
  DType state_type = DType::kFloat32;
  bool counts_steps = false;
  double weight_decay = 0;

  // The operator that updates the parameters at `indices`, out of `count`.
  std::function<std::unique_ptr<ParameterUpdate>(const std::shared_ptr<const double>& learning_rate,
                                                 const std::vector<int64_t>& indices,
                                                 int64_t count)>
      make_operator;

  std::function<void(nn::UpdateArrays&)> rule;  // A user's, in place of an operator.
};

struct OptimizerState {
  struct Entry {
    nn::Parameter parameter;
    std::vector<NDArray> moments;
    std::string key;  // As the optimizer was given it. Parameters of several blocks may share one.
    ParameterSettings settings;
  };

  // Makes the moments of `entry`, and the step counts, as zeros if they are not there yet.
  void EnsureState(Entry& entry, std::source_location where);

  UpdateMethod method;
  std::vector<Entry> entries;
  std::shared_ptr<double> learning_rate;

  // It advances with an entry's settings, and ends with the optimizer. It is shared, because a
  // checkpoint is restored through a copy.
  std::shared_ptr<Generation> generation = std::make_shared<Generation>();

  // One for each entry. On the device, because only the kernel knows whether a step took place.
  NDArray step_counts;

  std::shared_ptr<GraphCache> graphs;  // Of the steps of a user's rule, from the first on.
};

// Updates the entries at `indices`, which have their state, by the user's rule. It must be traced:
// only a graph has all its memory before the first parameter changes.
void UpdateByRule(const OptimizerState& state, const std::vector<int64_t>& indices,
                  std::source_location where);

// Throws InvalidArgument unless `value` is in [0, limit).
void RequireSetting(std::string_view optimizer, std::string_view setting, double value,
                    double limit);

}  // namespace tally::internal
