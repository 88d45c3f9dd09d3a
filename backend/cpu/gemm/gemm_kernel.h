#pragma once

#include <cstdint>
#include <utility>

#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {

// A packed factor is padded to, and may be divided at, multiples of this many columns.
inline constexpr int64_t kPackedColumns = 64;

// A rectangle of a product's result.
struct GemmPart {
  int64_t first_row, rows, first_column, columns;
};

// Shares out the m by n result of a product of depth k, which is not empty. Parts begin at
// multiples of `grain` columns, and depend on the number of threads.
void ForEachPart(int64_t m, int64_t n, int64_t k, int64_t grain, const Parallel& parallel,
                 absl::FunctionRef<void(const GemmPart&)> multiply);

// Vectors run along the rows of c, so a single column is better computed as a single row. This
// calls `multiply` with the transpose of `p`, which has one contiguous column, and neither a bias
// nor a packed factor.
template <typename Problem, typename Multiply>
void MultiplyColumnAsRow(const Problem& p, const Parallel& parallel, const Multiply& multiply) {
  const auto finish_rows = [&](int64_t, int64_t, int64_t first, int64_t count) {
    (*p.finish)(first, count, 0, 1);
  };
  const GemmFinish finish = finish_rows;
  Problem row = p;
  row.m = 1;
  row.n = row.c_row_stride = p.m;
  row.a = {p.b.data, p.b.column_stride, p.b.row_stride};
  row.b = {p.a.data, p.a.column_stride, p.a.row_stride};
  if (p.finish != nullptr) row.finish = &finish;
  multiply(row, parallel);
}

// Whether a's rows and b's columns are contiguous, and there is a single row, which cannot repay a
// transposition, or too few columns to fill a vector.
inline bool PrefersDots(const GemmProblem<float>& p) {
  return !p.in_order && p.packed_b == nullptr && p.a.column_stride == 1 && p.b.row_stride == 1 &&
         ((p.m == 1 && p.k >= 32) || (p.n <= 4 && p.k >= 32 * p.n));
}

// Computes one part on this thread, with the processor's best vector instructions. The order of
// each sum follows from `whole` alone, so any division into parts gives the same bits. Needs k > 0.
void MultiplyPart(const GemmProblem<float>& whole, const GemmPart& part);

// PackFactor, for the columns [begin, end).
void PackPart(const MatrixView<float>& b, int64_t k, int64_t n, int64_t begin, int64_t end,
              float* packed);

inline constexpr int64_t kLineFloats = 16;

// Fetches the next block of an operand into the cache, a little with each tile of the current one.
// Its runs are too short for the processor to do that by itself.
class Lookahead {
 public:
  // Fetches nothing.
  Lookahead() = default;

  Lookahead(MatrixView<float> block, int64_t rows, int64_t columns) {
    if (block.column_stride != 1) {
      if (block.row_stride != 1) return;
      std::swap(rows, columns);
      std::swap(block.row_stride, block.column_stride);
    }
    first_ = reinterpret_cast<uintptr_t>(block.data);
    run_bytes_ = block.row_stride * sizeof(float);
    across_ = DivideUp(columns, kPatchLines * kLineFloats);
    patches_ = DivideUp(rows, kPatchRuns) * across_;
  }

  // Fetches one patch. It has no loop to mispredict, which would cost more than the rest does.
  void Step() {
    if (next_ == patches_) return;
    const uintptr_t patch = first_ + next_ / across_ * kPatchRuns * run_bytes_ +
                            next_ % across_ * kPatchLines * kLineBytes;
    ++next_;
    for (uintptr_t i = 0; i < kPatchRuns * kPatchLines; ++i) {
      const uintptr_t line = patch + i / kPatchLines * run_bytes_ + i % kPatchLines * kLineBytes;
      __builtin_prefetch(reinterpret_cast<const void*>(line), /*rw=*/0, /*locality=*/2);
    }
  }

 private:
  static constexpr uintptr_t kLineBytes = kLineFloats * sizeof(float);
  static constexpr uintptr_t kPatchRuns = 2;
  static constexpr uintptr_t kPatchLines = 4;

  uintptr_t first_ = 0;  // Not a pointer, since patches may reach beyond the operand.
  uintptr_t run_bytes_ = 0;
  uint32_t across_ = 0, patches_ = 0, next_ = 0;
};

}  // namespace tally::internal
