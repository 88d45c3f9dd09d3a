#include "command/plan.h"

#include <algorithm>
#include <cmath>

#include "command/dry_runs.h"
#include "command/savings.h"
#include "command/sizes.h"
#include "tally/base/message.h"

namespace tally::command {
namespace {

void ChooseBudget(const PlanOptions& options, Plan& plan) {
  constexpr size_t kMiB = size_t{1} << 20;
  if (options.budget) {
    plan.budget = ParseBytes("--budget", *options.budget);
    if (plan.budget == 0) internal::Reject("--budget is 0, but must be positive, such as 2GiB");
  } else if (options.device == "cpu") {
    plan.budget = std::max(AvailableMemory() / kMiB * kMiB, kMiB);
    plan.budget_source = "what this machine has free";
  } else {
    plan.budget = 16 * 1024 * kMiB;
    plan.budget_source = "the default for a GPU";
  }
}

// Parameters, gradients and the optimizer's state. An exported model's other state may grow with
// the batch, as a mask does.
size_t KeptBytes(const internal::Profile::Device& books) {
  size_t bytes = 0;
  for (const internal::Profile::Row& row : books.at_peak) {
    if (row.role == Role::kParameter || row.role == Role::kGradient ||
        row.role == Role::kOptimizerState)
      bytes += row.actual_bytes;
  }
  return bytes;
}

// Where the line through the peaks of two batches begins. Roles alone would miss a workspace that
// depends only on a weight, so they decide only if the model takes no other batch.
size_t FixedBytes(const Plan& plan, DryRuns& runs, Step step) {
  const size_t kept = KeptBytes(plan.books());
  step.batch = plan.batch / 2 >= plan.least_batch ? plan.batch / 2
                                                  : std::min(2 * plan.batch, plan.most_batch);
  if (step.batch == plan.batch) return kept;
  try {
    const auto peak = static_cast<double>(plan.peak());
    const double slope = (static_cast<double>(runs.Peak(step)) - peak) /
                         static_cast<double>(step.batch - plan.batch);
    const double fixed = peak - slope * static_cast<double>(plan.batch);
    return std::llround(std::clamp(fixed, static_cast<double>(kept), peak));
  } catch (const InvalidArgument&) {
    return kept;
  }
}

void FindLimits(Plan& plan, DryRuns& runs, const Step& step) {
  const auto limits = [&](size_t smallest_budget, size_t fixed_bytes, const auto& need_of) {
    const auto need = [&](int64_t batch) {
      Step other = step;
      other.batch = batch;
      return need_of(other);
    };
    return Plan::Limits{smallest_budget,
                        SearchBatches({need, plan.budget, plan.least_batch, plan.most_batch,
                                       plan.batch, smallest_budget, fixed_bytes})};
  };
  const auto plain = [&](const Step& other) { return runs.Peak(other); };
  const auto fitted = [&](const Step& other) { return runs.SmallestFittedBudget(other); };
  plan.plain = limits(plan.peak(), plan.fixed_bytes, plain);
  plan.fitted = limits(fitted(step), KeptBytes(plan.books()), fitted);
}

}  // namespace

const internal::Profile::Device& Plan::books() const {
  return *std::ranges::find(profile.devices, device, &internal::Profile::Device::name);
}

Plan MakePlan(const PlanOptions& options) {
  Plan plan{.model = std::filesystem::path(options.model).filename()};
  if (options.device != "cpu" && options.device != "gpu")
    internal::Reject("--device is \"", options.device, "\", but must be cpu or gpu");
  ChooseBudget(options, plan);
  Step step{.loss = options.loss ? &FindLoss(*options.loss) : nullptr,
            .optimizer = &FindOptimizer(options.optimizer)};

  DryRuns runs(options.model, options.device == "gpu", options.batch, options.shapes);
  const auto is_frozen = [](const nn::NamedParameter& named) { return named.parameter.frozen(); };
  if (std::ranges::all_of(runs.Parameters(), is_frozen)) {
    internal::Reject(options.model, " has nothing to train. Export a model with a parameter ",
                     "that has requires_grad=True.");
  }
  const InputShapes& shapes = runs.shapes();
  plan.device = runs.DeviceName();
  plan.batch = step.batch = shapes.batch();
  plan.batch_axis = shapes.batch_axis();
  plan.least_batch = shapes.least_batch();
  plan.most_batch = shapes.most_batch();
  for (const nn::ExportedInput& input : shapes.inputs())
    plan.inputs.emplace_back(input.name, input.dtype, shapes.ShapeOf(input, plan.batch));
  const NDArray output = runs.FirstOutput(plan.batch);
  plan.output = {"output", output.dtype(), output.shape()};
  plan.loss_is_default = step.loss == nullptr;
  if (plan.loss_is_default) step.loss = &DefaultLoss(output.shape(), runs.Parameters());
  plan.loss = step.loss->name;
  plan.optimizer = step.optimizer->name;

  plan.profile = runs.ProfileOf(step);
  plan.fixed_bytes = FixedBytes(plan, runs, step);
  FindLimits(plan, runs, step);
  plan.profile.savings = FindSavings(plan, runs, step);
  plan.profile.batch = {static_cast<size_t>(plan.batch), plan.fixed_bytes,
                        plan.peak() - plan.fixed_bytes};
  plan.profile.note = PlanNote(plan);
  plan.profile.times.clear();  // A dry run's say nothing about the step.
  return plan;
}

}  // namespace tally::command
