#pragma once

#include <cstdint>

#include "tally/backend/cpu/gemm.h"

namespace tally::internal {

// A rectangle of a product's result.
struct GemmPart {
  int64_t first_row, rows, first_column, columns;
};

// Computes one part on this thread, with the processor's best vector instructions. The order of
// each sum follows from `whole` alone, so any division into parts gives the same bits. Needs k > 0.
void MultiplyPart(const GemmProblem<float>& whole, const GemmPart& part);

}  // namespace tally::internal
