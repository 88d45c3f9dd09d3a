#include <sstream>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "command/block_table.h"
#include "command/input_shapes.h"
#include "command/json.h"
#include "command/plan.h"
#include "tally/base/message.h"
#include "tally/profiler/report/formats.h"

namespace tally::command {
namespace {

using internal::FormatBytes;
using internal::Message;

constexpr const char* kWhoseFigures = "These are Tally's figures, not PyTorch's.";

std::string DescribeArrays(const std::vector<Plan::Array>& arrays) {
  return absl::StrJoin(arrays, ", ", [](std::string* out, const Plan::Array& array) {
    *out += Message(absl::Utf8SafeCEscape(array.name), " ", array.dtype, " ", array.shape);
  });
}

// A budget that is read off the table must be enough.
std::string RoundedUp(size_t bytes) {
  constexpr size_t kKiB = 1024;
  const size_t unit = bytes > 10 * kKiB * kKiB ? kKiB * kKiB : kKiB;
  return Message((bytes + unit - 1) / unit, unit == kKiB ? " KiB" : " MiB");
}

// "budget", "export" or "model".
const char* LimitOf(const Plan& plan, const Plan::Limits& limits) {
  if (limits.largest.batch == plan.most_batch) return "export";
  return limits.largest.refusal.empty() ? "budget" : "model";
}

void PrintLimits(const Plan& plan, std::ostream& out) {
  const auto batch_cell = [](const Plan::Limits& limits) {
    return limits.largest.batch == 0 ? "none" : Message(limits.largest.batch);
  };
  const std::string budget = FormatBytes(plan.budget);
  const std::vector<internal::TextRow> rows = {
      {"", "without fit", "with fit"},
      {Message("smallest budget for a batch of ", plan.batch),
       RoundedUp(plan.plain.smallest_budget), RoundedUp(plan.fitted.smallest_budget)},
      {"largest batch in " + budget, batch_cell(plan.plain), batch_cell(plan.fitted)}};
  out << internal::AlignColumns(rows) << '\n';

  if (!plan.budget_source.empty())
    out << budget << " is " << plan.budget_source << ". --budget sets another.\n";
  if (plan.NothingFits()) {
    out << "No batch fits " << budget << ". Raise the budget, or take a saving below.\n";
  } else {
    out << "A batch of " << plan.batch;
    if (plan.plain.smallest_budget <= plan.budget) {
      out << " fits " << budget << ".\n";
    } else if (plan.fitted.smallest_budget <= plan.budget) {
      out << " fits " << budget << " only with fit.\n";
    } else {
      out << " does not fit " << budget << ", even with fit.\n";
    }
  }
  if (plan.batch_axis.empty()) {
    out << "The export has fixed the batch. " << kHowToExportABatch << '\n';
  } else if (plan.fitted.largest.batch == plan.most_batch) {
    out << "The export's range caps the batch at " << plan.most_batch
        << ". Export with a larger max to go further.\n";
  } else if (!plan.fitted.largest.refusal.empty()) {
    out << "The model refuses a batch of " << plan.fitted.largest.batch + 1 << ": "
        << plan.fitted.largest.refusal << '\n';
  }
}

Json JsonOf(const Plan::Array& array) {
  const std::span<const int64_t> dims = array.shape.dims();
  return {{"name", array.name},
          {"type", Message(array.dtype)},
          {"shape", std::vector(dims.begin(), dims.end())}};
}

Json JsonOf(const Plan& plan, const Plan::Limits& limits) {
  return {{"fits", limits.smallest_budget <= plan.budget},
          {"smallest_budget_bytes", limits.smallest_budget},
          {"largest_batch", limits.largest.batch},
          {"limited_by", LimitOf(plan, limits)}};
}

}  // namespace

std::string PlanNote(const Plan& plan) {
  return Message("A captured training step of ", plan.model, " on ", plan.device, ", for ",
                 DescribeArrays(plan.inputs), ", with ", plan.loss, " and ", plan.optimizer, ". ",
                 kWhoseFigures);
}

void PrintPlan(const Plan& plan, std::ostream& out) {
  const size_t growing = plan.peak() - plan.fixed_bytes;
  out << "A captured training step of " << plan.model << " on " << plan.device << '\n'
      << "inputs     " << DescribeArrays(plan.inputs) << '\n'
      << "batch      " << plan.batch << ", "
      << (plan.batch_axis.empty() ? "fixed" : absl::Utf8SafeCEscape(plan.batch_axis)) << '\n'
      << "loss       " << plan.loss << " of " << DescribeArrays({plan.output})
      << (plan.loss_is_default ? ", by default\n" : "\n")  //
      << "optimizer  " << plan.optimizer << "\n\n"
      << BlockTable(plan.books().at_peak) << '\n'
      << "peak       " << FormatBytes(plan.peak()) << " (" << plan.peak() << " bytes)\n"
      << "fixed      " << FormatBytes(plan.fixed_bytes) << '\n'
      << "growing    " << FormatBytes(growing) << ", or "
      << FormatBytes(growing / std::max<int64_t>(plan.batch, 1)) << " for each example\n\n";
  PrintLimits(plan, out);
  if (!plan.profile.savings.empty()) out << "\nEach of these, by itself, lowers the peak:\n";
  for (const internal::Profile::Saving& saving : plan.profile.savings) {
    out << absl::StreamFormat("%9s  %s\n%13s%s\n", FormatBytes(saving.bytes), saving.what, "",
                              saving.code);
  }
  out << '\n'
      << kWhoseFigures << " They count arrays and workspaces, and leave out\n"
      << (plan.device == "cpu" ? "the rest of the process: up to 2% and 32 MiB more.\n"
                               : "the CUDA context and NVIDIA's libraries.\n");
}

void PrintPlanAsJson(const Plan& plan, std::ostream& out) {
  Json inputs = Json::array();
  for (const Plan::Array& input : plan.inputs) inputs.push_back(JsonOf(input));
  Json by_role = Json::object();
  for (const internal::Profile::Row& row : plan.books().at_peak) {
    const std::string role = Message(row.role);
    by_role[role] = by_role.value(role, size_t{0}) + row.actual_bytes;
  }
  Json json = {{"plan",
                {{"model", plan.model},
                 {"device", plan.device},
                 {"inputs", inputs},
                 {"output", JsonOf(plan.output)},
                 {"loss", plan.loss},
                 {"optimizer", plan.optimizer},
                 {"batch", plan.batch},
                 {"batch_is_fixed", plan.batch_axis.empty()},
                 {"peak_bytes", plan.peak()},
                 {"bytes_by_role", by_role},
                 {"fixed_bytes", plan.fixed_bytes},
                 {"growing_bytes", plan.peak() - plan.fixed_bytes},
                 {"budget_bytes", plan.budget},
                 {"without_fit", JsonOf(plan, plan.plain)},
                 {"with_fit", JsonOf(plan, plan.fitted)}}}};
  std::stringstream profile;
  internal::WriteProfile(plan.profile, profile);
  json.update(Json::parse(profile));
  PrintJson(json, out);
}

}  // namespace tally::command
