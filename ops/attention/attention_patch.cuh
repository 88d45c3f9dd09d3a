// Attention's formulas on a GPU. A thread applies them to a patch of pairs in its registers, and a
// team of threads shares the keys of the same queries.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>

#include "tally/backend/cuda/quad.cuh"
#include "tally/backend/philox.h"
#include "tally/ops/attention/attention_problem.h"
#include "tally/ops/common/storage.h"

namespace tally::internal::attention {

// Four rows of four numbers. One of pairs has a row for each query and a column for each key.
template <typename T>
struct Patch {
  __device__ Quad<T>& operator[](int i) { return rows[i]; }
  __device__ const Quad<T>& operator[](int i) const { return rows[i]; }

  Quad<T> rows[kQuadSize];
};

// Unrolled, so that the index picks a register.
template <typename Body>
__device__ void ForEachOfFour(Body body) {
#pragma unroll
  for (int i = 0; i < kQuadSize; ++i) body(i);
}

// Calls body(row, column).
template <typename Body>
__device__ void ForEachInPatch(Body body) {
  ForEachOfFour([&](int i) { ForEachOfFour([&](int j) { body(i, j); }); });
}

template <typename T>
__device__ void ScaleRows(Patch<T>& patch, const Quad<T>& factors) {
  ForEachInPatch([&](int i, int j) { patch[i][j] *= factors[i]; });
}

// How many of `left` things fit in `room`.
__device__ inline int Fitting(int64_t left, int room) {
  return static_cast<int>(std::clamp<int64_t>(left, 0, room));
}

template <typename T>
__device__ Quad<T> SumsInTeam(Teams teams, const Quad<T>& values) {
  return CombineInTeam(teams, values, [](const Quad<T>& a, const Quad<T>& b) {
    return MapQuads<T>([](T x, T y) { return x + y; }, a, b);
  });
}

// Up to four rows of a factor or a result.
template <typename T>
struct PatchRows {
  __device__ PatchRows(const HeadMatrices& matrices, int64_t sample, int64_t head, int64_t row,
                       int count)
      : first(matrices.At<T>(sample, head, row)),
        stride(matrices.row_stride),
        width(matrices.width),
        count(count) {}

  // What lies outside reads as zero.
  __device__ Patch<T> Load(int64_t column) const {
    Patch<T> patch{};
    ForEachRun(column, [](auto& run, const auto& stored) { run = stored; }, patch);
    return patch;
  }

  __device__ void Store(const Patch<T>& patch, int64_t column) const {
    ForEachRun(column, [](const auto& run, auto& stored) { stored = run; }, patch);
  }

  // Calls body(part of `patch`, its place in memory), for quads if the address allows it.
  template <typename Body, typename Own>
  __device__ void ForEachRun(int64_t column, Body body, Own& patch) const {
    const int columns = Fitting(width - column, kQuadSize);
    T* corner = first + column;
    if (IsWholeQuad(corner, columns, 1) && stride % kQuadSize == 0) {
      ForEachOfFour([&](int i) {
        if (i < count) body(patch[i], *reinterpret_cast<Quad<T>*>(corner + i * stride));
      });
    } else {
      ForEachInPatch([&](int i, int j) {
        if (i < count && j < columns) body(patch[i].elements[j], corner[i * stride + j]);
      });
    }
  }

  T* first;
  int64_t stride, width;
  int count;
};

struct PatchKeys {
  __device__ int64_t operator[](int j) const { return first + j * step; }

  int64_t first;
  int step;
};

// Consecutive queries of one head, from a multiple of four. They and their keys may run past the
// end, where pairs are hidden.
template <typename Stored>
struct PatchQueries {
  using T = Computed<Stored>;

  __device__ int count() const { return Fitting(problem.queries.length - first, kQuadSize); }

  __device__ PatchRows<Stored> Rows(const HeadMatrices& matrices) const {
    return {matrices, sample, head, first, count()};
  }

  __device__ int64_t TotalIndex(int i) const {
    return (sample * problem.heads + head) * problem.queries.length + first + i;
  }

  // From the dot products. A hidden pair gets minus infinity.
  __device__ Patch<T> Scores(PatchKeys keys, Patch<T> pairs) const {
    const auto scale = static_cast<T>(problem.scale);
    ForEachInPatch([&](int i, int j) { pairs[i][j] *= scale; });
    const auto add = [&](auto bias, int i, int j) { pairs[i][j] += static_cast<T>(bias); };
    if (!std::same_as<Stored, T> && problem.bias.is_narrow) {
      ForEachValue<Stored>(problem.bias, keys, add);
    } else {
      ForEachValue<T>(problem.bias, keys, add);
    }
    ForEachValue<bool>(problem.mask, keys, [&](bool seen, int i, int j) {
      if (!seen) pairs[i][j] = -INFINITY;
    });
    const int end = count();
    ForEachOfFour([&](int j) {
      const int begin = keys[j] < problem.keys.length
                            ? Fitting(problem.FirstQuery(sample, keys[j]) - first, kQuadSize)
                            : kQuadSize;
      ForEachOfFour([&](int i) {
        if (i < begin || i >= end) pairs[i][j] = -INFINITY;
      });
    });
    return pairs;
  }

  // Applies dropout to each of `patches`. A block of Philox has a key's words for the four queries.
  template <typename... Patches>
  __device__ void Drop(PatchKeys keys, Patches&... patches) const {
    static_assert(RandomBlock::kWords == kQuadSize && kQueryBlock % kQuadSize == 0);
    if (!problem.drops) return;
    const RandomKey random = *problem.random;
    const auto scale = static_cast<T>(problem.kept_scale);
    ForEachOfFour([&](int j) {
      const RandomBlock block =
          Philox(random, problem.WordOf(sample, head, first, keys[j]) / RandomBlock::kWords);
      ForEachOfFour([&](int i) {
        const T kept = block.words[i] < problem.drop_threshold ? 0 : scale;
        ((patches[i][j] *= kept), ...);
      });
    });
  }

  // Calls body(element of `values`, row, column), if there are any `values`.
  template <typename Value, typename Body>
  __device__ void ForEachValue(const PairValues& values, PatchKeys keys, Body body) const {
    if (values.data == nullptr) return;
    const Value* row = values.At<const Value>(sample, head, first, 0);
    const int end = count();
    ForEachInPatch([&](int i, int j) {
      if (i >= end || keys[j] >= problem.keys.length) return;
      body(row[i * values.query_stride + keys[j] * values.key_stride], i, j);
    });
  }

  const AttentionProblem& problem;
  int64_t sample, head, first;
};

// The softmax of four queries, over the keys that one thread has met so far.
template <typename T>
class RunningSoftmax {
 public:
  __device__ RunningSoftmax() {
    ForEachOfFour([&](int i) { largest_[i] = -INFINITY; });
  }

  // Makes room for `scores`, and for those of the whole team. Returns what the weights so far must
  // be multiplied by.
  __device__ Quad<T> Raise(Teams teams, const Patch<T>& scores) {
    Quad<T> largest = largest_;
    ForEachInPatch([&](int i, int j) { largest[i] = Max(largest[i], scores[i][j]); });
    return RaiseTo(LargestInTeam(teams, largest));
  }

  // Makes the totals of a team's threads comparable, if each has been raised alone.
  __device__ void Agree(Teams teams) { RaiseTo(LargestInTeam(teams, largest_)); }

  // They have yet to be divided by their totals.
  __device__ Patch<T> Weights(Patch<T> scores) const {
    ForEachInPatch([&](int i, int j) { scores[i][j] = Exp(scores[i][j] - Shift(i)); });
    return scores;
  }

  __device__ void Add(const Patch<T>& weights) {
    ForEachInPatch([&](int i, int j) { totals_[i] += weights[i][j]; });
  }

  // Stores the team's LogTotals, and returns the reciprocals of its totals.
  template <typename Stored>
  __device__ Quad<T> Finish(Teams teams, const PatchQueries<Stored>& queries, T* log_totals) const {
    const Quad<T> totals = SumsInTeam(teams, totals_);
    ForEachOfFour([&](int i) {
      if (PlaceInTeam(teams) > 0 || i >= queries.count()) return;
      queries.problem.StoreTotal(
          log_totals, queries.TotalIndex(i),
          totals[i] == 0 ? LogTotal<T>{T(INFINITY), 0} : LogTotal<T>{largest_[i], Log(totals[i])});
    });
    return MapQuads<T>([](T total) { return total == 0 ? 0 : 1 / total; }, totals);
  }

 private:
  __device__ static Quad<T> LargestInTeam(Teams teams, const Quad<T>& values) {
    return CombineInTeam(teams, values, [](const Quad<T>& a, const Quad<T>& b) {
      return MapQuads<T>([](T x, T y) { return Max(x, y); }, a, b);
    });
  }

  __device__ T Shift(int i) const { return largest_[i] == T(-INFINITY) ? 0 : largest_[i]; }

  __device__ Quad<T> RaiseTo(const Quad<T>& largest) {
    Quad<T> factors = largest_;
    largest_ = largest;
    ForEachOfFour([&](int i) {
      factors[i] = Exp(factors[i] - Shift(i));
      totals_[i] *= factors[i];
    });
    return factors;
  }

  Quad<T> largest_;
  Quad<T> totals_{};
};

// The backward pass through the softmax of four queries.
template <typename Stored>
class SoftmaxSlopes {
 public:
  using T = Computed<Stored>;

  // The whole team must call it.
  __device__ void Load(Teams teams, const PatchQueries<Stored>& queries, const LaterInputs& later) {
    const auto* log_totals = static_cast<const T*>(later.log_totals);
    const int count = queries.count();
    ForEachOfFour([&](int i) {
      if (i < count) totals_[i] = queries.problem.LoadTotal(log_totals, queries.TotalIndex(i));
    });
    Quad<T> sums{};
    ForEachQuadInTeam(teams, later.result.width, [&](int64_t column, int64_t /*left*/) {
      const Patch<Stored> result = queries.Rows(later.result).Load(column);
      const Patch<Stored> gradient = queries.Rows(later.of_result).Load(column);
      ForEachInPatch([&](int i, int j) {
        sums[i] = std::fma(static_cast<T>(result[i][j]), static_cast<T>(gradient[i][j]), sums[i]);
      });
    });
    means_ = SumsInTeam(teams, sums);
  }

  // Turns `weights` from dot products into weights, and `slopes` from the gradient of those into
  // that of the scores, times `factor`.
  __device__ void Differentiate(const PatchQueries<Stored>& queries, PatchKeys keys, T factor,
                                Patch<T>& weights, Patch<T>& slopes) const {
    Patch<T> undropped = queries.Scores(keys, weights);
    // The forward pass may have rounded its dot products otherwise, yet no weight exceeds 1.
    ForEachInPatch([&](int i, int j) {
      undropped[i][j] = Exp(Min(undropped[i][j] - totals_[i].largest - totals_[i].rest, T(0)));
    });
    weights = undropped;
    queries.Drop(keys, weights, slopes);
    ForEachInPatch([&](int i, int j) {
      slopes[i][j] = undropped[i][j] * factor * (slopes[i][j] - means_[i]);
    });
  }

 private:
  LogTotal<T> totals_[kQuadSize] = {};
  Quad<T> means_{};  // Of the weights' gradients, weighted.
};

}  // namespace tally::internal::attention
