#pragma once

#include <cstddef>

#include "tally/graph/ir/packed_ir.h"
#include "tally/graph/plan/plan.h"
#include "tally/profiler/stage_memory.h"

namespace tally::internal {

// For a profiler's history: the stage that has the calls from `begin` to `end`.
StageMemory DescribeStage(const PackedIr& ir, const Plan& plan, int begin, int end,
                          size_t alignment);

}  // namespace tally::internal
