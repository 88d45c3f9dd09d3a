#include "tally/backend/cpu/gemm/gemm.h"

#include <algorithm>
#include <cstdint>

#include "tally/backend/cpu/gemm/gemm_kernel.h"
#include "tally/base/tensor_spec.h"

namespace tally::internal {
namespace {

// Fewer multiply-adds than this do not repay handing them to another thread.
constexpr int64_t kMinPartCost = int64_t{1} << 19;

// Reading an element of an operand takes about as long as this many multiply-adds.
constexpr int64_t kReadCost = 8;

// The cost of each row of c that two threads write, because each prefetches the other's end.
constexpr int64_t kSharedRowCost = 64;

// Parts are whole multiples of these, so that only the last has slow tiles.
constexpr int64_t kRowGrain = 4;
constexpr int64_t kColumnGrain = 16;

// A thread's share is cut into pieces, so that others can help if it is slow or late. Cuts this far
// apart repeat no work, since the kernel takes no more columns at a time.
constexpr int64_t kPieceColumns = 256;
constexpr int64_t kMinPieceCost = 8 * kMinPartCost;

struct PartSize {
  int64_t rows, columns;

  // A column of b is also copied.
  int64_t CostPerDepth() const { return rows * columns + kReadCost * (rows + 2 * columns); }
};

// The quickest way to cover an m by n result with a grid of at most `shares` rectangles.
PartSize ChooseShareSize(int64_t m, int64_t n, int64_t column_grain, int64_t shares) {
  const auto cost = [n](const PartSize& size) {
    return size.CostPerDepth() + (size.columns < n ? kSharedRowCost * size.rows : 0);
  };
  PartSize best{m, n};
  for (int64_t down = 1; down <= shares; ++down) {
    const PartSize size{std::min(m, DivideUp(m, down * kRowGrain) * kRowGrain),
                        std::min(n, DivideUp(n, shares / down * column_grain) * column_grain)};
    if (cost(size) < cost(best)) best = size;
  }
  return best;
}

void MultiplyRowsPlainly(const GemmProblem<double>& p, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      double& result = p.c[i * p.c_row_stride + j];
      double sum = p.bias != nullptr ? p.bias[j] : 0;
      if (p.accumulate) sum = result;
      for (int64_t l = 0; l < p.k; ++l) {
        sum += p.a.data[i * p.a.row_stride + l * p.a.column_stride] *
               p.b.data[l * p.b.row_stride + j * p.b.column_stride];
      }
      result = sum;
    }
  }
  if (p.finish != nullptr) (*p.finish)(begin, end - begin, 0, p.n);
}

// For a depth of zero.
void WriteEmptySums(const GemmProblem<float>& p) {
  for (int64_t i = 0; i < p.m && !p.accumulate; ++i) {
    float* row = p.c + i * p.c_row_stride;
    if (p.bias != nullptr) {
      std::copy_n(p.bias, p.n, row);
    } else {
      std::fill_n(row, p.n, 0.0F);
    }
  }
  if (p.finish != nullptr) (*p.finish)(0, p.m, 0, p.n);
}

void MultiplyInParts(const GemmProblem<float>& p, const Parallel& parallel) {
  ForEachPart(p.m, p.n, p.k, p.packed_b != nullptr ? kPackedColumns : kColumnGrain, parallel,
              [&](const GemmPart& part) { MultiplyPart(p, part); });
}

}  // namespace

void ForEachPart(int64_t m, int64_t n, int64_t k, int64_t grain, const Parallel& parallel,
                 absl::FunctionRef<void(const GemmPart&)> multiply) {
  const int64_t worthwhile = PartSize{m, n}.CostPerDepth() * k / kMinPartCost;
  if (worthwhile < 2 || parallel.threads() == 1) return multiply({0, m, 0, n});

  const PartSize share =
      ChooseShareSize(m, n, grain, std::min<int64_t>(worthwhile, parallel.threads()));
  const int64_t across = DivideUp(n, share.columns);
  const int64_t pieces = std::min(DivideUp(share.columns, kPieceColumns),
                                  DivideUp(share.CostPerDepth() * k, kMinPieceCost));

  // Neighbouring indices tend to go to the same thread.
  const int64_t cuts = across * pieces;
  const int64_t grains = DivideUp(n, grain);
  parallel.For(DivideUp(m, share.rows) * cuts, [&](int64_t index) {
    const int64_t row = index / cuts * share.rows;
    const int64_t begin = index % cuts * grains / cuts * grain;
    const int64_t end = std::min(n, (index % cuts + 1) * grains / cuts * grain);
    if (begin < end) multiply({row, std::min(share.rows, m - row), begin, end - begin});
  });
}

void Gemm(const GemmProblem<float>& problem, const Parallel& parallel) {
  const FlushDenormals flush;
  if (problem.m == 0 || problem.n == 0) return;
  if (problem.k == 0) return WriteEmptySums(problem);
  if (problem.n > 1 || problem.c_row_stride != 1 || problem.bias != nullptr ||
      problem.packed_b != nullptr || PrefersDots(problem)) {
    return MultiplyInParts(problem, parallel);
  }
  MultiplyColumnAsRow(problem, parallel, MultiplyInParts);
}

void Gemm(const GemmProblem<double>& problem, const Parallel& parallel) {
  if (problem.m == 0 || problem.n == 0) return;
  parallel.ForRanges(problem.m, DivideUp(kMinPartCost, problem.n * (problem.k + 1)),
                     [&](int64_t begin, int64_t end) { MultiplyRowsPlainly(problem, begin, end); });
}

int64_t PackedFloats(int64_t k, int64_t n) {
  return k * DivideUp(n, kPackedColumns) * kPackedColumns;
}

void PackFactor(const GemmProblem<float>& problem, float* packed, const Parallel& parallel) {
  const int64_t grain =
      DivideUp(2 * kTaskElements, (problem.k + 1) * kPackedColumns) * kPackedColumns;
  parallel.ForRanges(problem.n, grain, [&](int64_t begin, int64_t end) {
    PackPart(problem.b, problem.k, problem.n, begin, end, packed);
  });
}

}  // namespace tally::internal
