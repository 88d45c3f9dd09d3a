#pragma once

#include <vector>

#include "command/dry_runs.h"
#include "command/plan.h"

namespace tally::command {

// Changes to `step` that each lower the plan's peak, the largest first. Each is tried by a dry run.
std::vector<internal::Profile::Saving> FindSavings(const Plan& plan, DryRuns& runs,
                                                   const Step& step);

}  // namespace tally::command
