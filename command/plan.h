// What `tally plan` finds out.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "command/batch_search.h"
#include "tally/base/dtype.h"
#include "tally/base/shape.h"
#include "tally/profiler/report/profile.h"

namespace tally::command {

// The command line, as it is written.
struct PlanOptions {
  std::string model;
  std::optional<int64_t> batch;
  std::vector<std::string> shapes;
  std::optional<std::string> loss;
  std::string optimizer = "adamw";
  std::optional<std::string> budget;
  std::string device = "cpu";
};

struct Plan {
  struct Array {
    std::string name;
    DType dtype = DType::kFloat32;
    Shape shape;
  };
  struct Limits {
    size_t smallest_budget = 0;  // For the plan's batch.
    LargestBatchFound largest;   // For its budget.
  };

  const internal::Profile::Device& books() const;
  size_t peak() const { return books().stats.peak_bytes; }
  bool NothingFits() const { return plain.largest.batch == 0 && fitted.largest.batch == 0; }

  std::string model;
  std::string device;
  std::vector<Array> inputs;
  Array output;
  std::string loss;
  bool loss_is_default = false;
  std::string optimizer;

  int64_t batch = 0;
  std::string batch_axis;  // Empty if the batch is fixed.
  int64_t least_batch = 0;
  int64_t most_batch = 0;

  size_t budget = 0;
  std::string budget_source;  // What it stands for, unless it was given.

  size_t fixed_bytes = 0;  // Of the peak. The rest grows with the batch.
  Limits plain;
  Limits fitted;
  internal::Profile profile;  // Without `fit`.
};

// Throws InvalidArgument for a wrong option, and IoError for the file.
Plan MakePlan(const PlanOptions& options);

// What the figures are for, and whose they are.
std::string PlanNote(const Plan& plan);

void PrintPlan(const Plan& plan, std::ostream& out);

// The profile's JSON, with the rest under "plan".
void PrintPlanAsJson(const Plan& plan, std::ostream& out);

}  // namespace tally::command
