// Passes over the rows of a row-major matrix, each by one team.
#pragma once

#include <cmath>
#include <cstdint>

#include "tally/backend/cuda/quad.cuh"
#include "tally/backend/formula.h"

namespace tally::internal {

struct MatrixRows {
  // `matrix` is not empty.
  explicit MatrixRows(const TensorSpec& matrix)
      : length(matrix.shape[-1]),
        count(matrix.size() / length),
        teams(Teams::AlongRows(QuadsIn(length))) {}

  unsigned blocks() const { return BlocksFor(count, teams.per_block()); }

  int64_t length;
  int64_t count;
  Teams teams;
};

// One thread's part in a row. A team with none left gets an empty one, and so meets every barrier.
struct TeamRow {
  template <typename Body>
  __device__ void ForEachQuad(Body body) const {
    ForEachQuadInTeam(teams, length, [&](int64_t i, int64_t left) { body(offset + i, left); });
  }

  Teams teams;
  int64_t index;
  int64_t offset;
  int64_t length;
};

template <typename Body>
__device__ void ForEachTeamRow(const MatrixRows& rows, Body body) {
  const int64_t per_block = rows.teams.per_block();
  for (int64_t first = blockIdx.x * per_block; first < rows.count; first += gridDim.x * per_block) {
    const int64_t index = first + TeamInBlock(rows.teams);
    body(TeamRow{rows.teams, index, index * rows.length, index < rows.count ? rows.length : 0});
  }
}

// The sum of term(i) over the elements that a quad has.
template <typename Term>
__device__ double SumOverQuad(int64_t left, Term term) {
  auto sum = term(0);
  for (int i = 1; i < kQuadSize; ++i) {
    if (i < left) sum += term(i);
  }
  return sum;
}

// The softmax of x is Exp(x - largest) / sum.
template <typename T>
struct SoftmaxScale {
  T largest;
  double sum;
};

template <typename T>
__device__ SoftmaxScale<T> SoftmaxScaleOf(const TeamRow& row, const T* x) {
  T largest = -INFINITY;
  row.ForEachQuad([&](int64_t first, int64_t left) {
    const Quad<T> values = LoadQuad(x + first, left);
    for (int i = 0; i < kQuadSize; ++i) {
      if (i < left) largest = Max(largest, values[i]);
    }
  });
  largest = CombineInTeam(row.teams, largest, [](T a, T b) { return Max(a, b); });

  double sum = 0;
  row.ForEachQuad([&](int64_t first, int64_t left) {
    const Quad<T> values = LoadQuad(x + first, left);
    sum += SumOverQuad(left, [&](int i) { return Exp(values[i] - largest); });
  });
  return {largest, SumInTeam(row.teams, sum)};
}

// Sets each element of the row to finish(its offset, its softmax times `total`). `result` may be
// `x`.
template <typename T, typename Finish>
__device__ void WriteSoftmax(const TeamRow& row, const T* x, T total, T* result, Finish finish) {
  const SoftmaxScale<T> scale = SoftmaxScaleOf(row, x);
  const T factor = total / static_cast<T>(scale.sum);
  row.ForEachQuad([&](int64_t first, int64_t left) {
    Quad<T> values = LoadQuad(x + first, left);
    for (int i = 0; i < kQuadSize; ++i) {
      values[i] = finish(first + i, Exp(values[i] - scale.largest) * factor);
    }
    StoreQuad(values, result + first, left);
  });
}

}  // namespace tally::internal
