#pragma once

#include <cstdint>

#include "tally/backend/cpu/gemm/gemm.h"

namespace tally::internal {

// A packed factor is padded to, and may be divided at, multiples of this many columns.
inline constexpr int64_t kPackedColumns = 64;

// A rectangle of a product's result.
struct GemmPart {
  int64_t first_row, rows, first_column, columns;
};

// Computes one part on this thread, with the processor's best vector instructions. The order of
// each sum follows from `whole` alone, so any division into parts gives the same bits. Needs k > 0.
void MultiplyPart(const GemmProblem<float>& whole, const GemmPart& part);

// PackFactor, for the columns [begin, end).
void PackPart(const MatrixView<float>& b, int64_t k, int64_t n, int64_t begin, int64_t end,
              float* packed);

}  // namespace tally::internal
