#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/reduce/plans.h"

namespace tally::internal {

// Reduces a call's input as a SumPlan divides it. A `Fold` has:
//
//   Term, Total    the types of an element and of a running result, which has at most 8 bytes
//   kEmpty         the total of no terms
//   AddRows        takes `rows` rows, `stride` apart, each of `width` neighbours, into `totals`
//   Merge          joins two totals
//   Write          stores the finished total of one result
template <typename Fold>
class TiledReduction {
 public:
  TiledReduction(const CpuCall& call, const ReductionOp& op, Fold fold)
      : call_(call), plan_(call.inputs[0], op.axes, op.part_length), fold_(fold) {}

  void Run() const {
    const int64_t results = plan_.results.size();
    const int64_t task_size = std::min(plan_.row_length, SumPlan::kMaxTileWidth) *
                              std::min(plan_.part_length, plan_.terms.size());
    const int64_t grain = std::max<int64_t>(SumPlan::kTaskElements / (task_size + kTileCost), 1);
    call_.parallel.ForRanges(plan_.parts * plan_.tiles, grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) ReduceTile(i / plan_.tiles, i % plan_.tiles);
    });
    if (plan_.parts == 1) return;
    for (int64_t i = 0; i < results; ++i) {
      Total total = Fold::kEmpty;
      for (int64_t part = 0; part < plan_.parts; ++part) {
        total = Fold::Merge(total, partial_totals()[part * results + i]);
      }
      fold_.Write(i, total);
    }
  }

 private:
  using Total = typename Fold::Total;

  static constexpr int64_t kTileCost = 64;  // The cost of starting a tile, in elements.

  Total* partial_totals() const { return reinterpret_cast<Total*>(call_.workspace.data()); }

  void ReduceTile(int64_t part, int64_t tile) const {
    const int64_t column = tile % plan_.tiles_per_row * SumPlan::kMaxTileWidth;
    const int64_t first = tile / plan_.tiles_per_row * plan_.row_length + column;
    const int64_t width = std::min(SumPlan::kMaxTileWidth, plan_.row_length - column);
    const auto* x =
        call_.inputs[0].template As<typename Fold::Term>() + plan_.results.Offset(first);

    alignas(64) std::array<Total, SumPlan::kMaxTileWidth> totals;
    std::fill_n(totals.begin(), width, Fold::kEmpty);
    const AxisWalk& terms = plan_.terms;
    const int64_t end = std::min(terms.size(), (part + 1) * plan_.part_length);
    for (int64_t term = part * plan_.part_length; term < end;) {
      const int64_t rows = std::min(end - term, terms.run_length() - term % terms.run_length());
      Fold::AddRows(x + terms.Offset(term), rows, terms.run_stride(), width, totals.data());
      term += rows;
    }

    if (plan_.parts > 1) {
      std::copy_n(totals.begin(), width, partial_totals() + part * plan_.results.size() + first);
    } else {
      for (int64_t j = 0; j < width; ++j) fold_.Write(first + j, totals[j]);
    }
  }

  const CpuCall& call_;
  SumPlan plan_;
  Fold fold_;
};

}  // namespace tally::internal
