// One head at a time: cuBLAS multiplies the factors where they lie, and a kernel in between turns
// the dot products, [batch, queries, keys] in the workspace, into weights.

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/philox.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/common/rows.cuh"

namespace tally::internal {
namespace {

// One thread's part in the pairs of one query.
template <typename T>
struct QueryPairs {
  __device__ QueryPairs(const AttentionProblem& problem, int64_t head, const TeamRow& row)
      : problem(problem),
        row(row),
        head(head),
        sample(row.index / problem.queries.length),
        query(row.index % problem.queries.length) {}

  // Calls body(key, offset of the pair).
  template <typename Body>
  __device__ void ForEach(Body body) const {
    for (int64_t key = PlaceInTeam(row.teams); key < row.length; key += row.teams.size) {
      body(key, row.offset + key);
    }
  }

  __device__ T Score(int64_t key, T dot) const {
    return query < problem.FirstQuery(sample, key) ? T(-INFINITY) : dot * T(problem.scale);
  }

  __device__ T Kept(int64_t key) const {
    if (!problem.drops) return 1;
    const int64_t word = problem.WordOf(sample, head, query, key);
    const PhiloxBlock block = Philox(*problem.random, word / PhiloxBlock::kWords);
    return block.words[word % PhiloxBlock::kWords] < problem.drop_threshold ? 0
                                                                            : T(problem.kept_scale);
  }

  __device__ int64_t total_index() const {
    return (sample * problem.heads + head) * problem.queries.length + query;
  }

  const AttentionProblem& problem;
  const TeamRow& row;
  int64_t head, sample, query;
};

template <typename T>
__global__ void AttentionWeightsKernel(AttentionProblem problem, int64_t head, MatrixRows rows,
                                       T* pairs, T* log_totals) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const QueryPairs<T> own(problem, head, row);
    T largest = -INFINITY;
    own.ForEach(
        [&](int64_t key, int64_t at) { largest = Max(largest, own.Score(key, pairs[at])); });
    largest = CombineInTeam(row.teams, largest, [](T a, T b) { return Max(a, b); });
    if (largest == T(-INFINITY)) largest = 0;
    double sum = 0;
    own.ForEach([&](int64_t key, int64_t at) {
      pairs[at] = Exp(own.Score(key, pairs[at]) - largest);
      sum += pairs[at];
    });
    const auto total = static_cast<T>(SumInTeam(row.teams, sum));
    const T factor = total == 0 ? 0 : 1 / total;
    own.ForEach([&](int64_t key, int64_t at) {
      pairs[at] *= factor * own.Kept(key);
      if (key == 0) log_totals[own.total_index()] = total == 0 ? T(INFINITY) : largest + Log(total);
    });
  });
}

// Turns `pairs` into weights, and `slopes` from their gradient into that of the dot products.
template <typename T>
__global__ void AttentionSlopesKernel(AttentionProblem problem, int64_t head, MatrixRows rows,
                                      const T* log_totals, T* pairs, T* slopes) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const QueryPairs<T> own(problem, head, row);
    double sum = 0;
    own.ForEach([&](int64_t key, int64_t at) {
      pairs[at] = Exp(own.Score(key, pairs[at]) - log_totals[own.total_index()]);
      slopes[at] *= own.Kept(key);
      sum += pairs[at] * slopes[at];
    });
    const auto mean = static_cast<T>(SumInTeam(row.teams, sum));
    own.ForEach([&](int64_t key, int64_t at) {
      slopes[at] = pairs[at] * T(problem.scale) * (slopes[at] - mean);
      pairs[at] *= own.Kept(key);
    });
  });
}

// The products of one head. The end of the workspace holds `matrices` arrays of pairs.
template <typename T>
class HeadProducts {
 public:
  HeadProducts(const CudaCall& call, const AttentionProblem& problem, int64_t head, int matrices)
      : blas_(call.blas),
        spec_(TensorSpec::RowMajor(call.inputs[0].dtype,
                                   {problem.batch, problem.queries.length, problem.keys.length})),
        for_blas_(call.workspace.first(call.workspace.size() - matrices * spec_.bytes())),
        head_(head) {}

  MatrixRows rows() const { return MatrixRows(spec_); }

  T* pairs(int index) const {
    return reinterpret_cast<T*>(for_blas_.data() + for_blas_.size()) + index * spec_.size();
  }

  void Dots(const HeadMatrices& at_queries, const HeadMatrices& at_keys, T* pairs) const {
    blas_.Multiply({spec_.dtype, spec_.shape[0], at_queries.length, at_keys.length, at_keys.width,
                    Factor(at_queries, false), Factor(at_keys, true), pairs},
                   for_blas_);
  }

  // Sets `sums` to `terms` weighted by `pairs`: over the keys or, if `transposed`, the queries.
  void Sum(const T* pairs, bool transposed, const HeadMatrices& terms,
           const HeadMatrices& sums) const {
    blas_.Multiply({.dtype = spec_.dtype,
                    .batch = spec_.shape[0],
                    .m = sums.length,
                    .n = sums.width,
                    .k = terms.length,
                    .a = {pairs, transposed, spec_.shape[2], spec_.shape[1] * spec_.shape[2]},
                    .b = Factor(terms, false),
                    .c = sums.At<T>(0, head_),
                    .c_row_stride = sums.row_stride,
                    .c_batch_stride = sums.length * sums.row_stride},
                   for_blas_);
  }

 private:
  BlasMatrices Factor(const HeadMatrices& matrices, bool transposed) const {
    return {matrices.At<T>(0, head_), transposed, matrices.row_stride,
            matrices.length * matrices.row_stride};
  }

  Blas& blas_;
  TensorSpec spec_;
  std::span<std::byte> for_blas_;
  int64_t head_;
};

// Without a pair of a query and a key, every output is zeros.
bool FillIfUnpaired(const AttentionProblem& problem, const CudaCall& call) {
  if (problem.paired()) return false;
  for (const TensorView& output : call.outputs) RunOn(FillOp(output, 0), call, {}, output);
  return true;
}

}  // namespace

void AttentionOp::Run(const CudaCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (FillIfUnpaired(problem, call)) return;
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    for (int64_t head = 0; head < problem.heads; ++head) {
      const HeadProducts<T> products(call, problem, head, 1);
      T* pairs = products.pairs(0);
      products.Dots(problem.queries, problem.keys, pairs);
      LaunchKernel(call, AttentionWeightsKernel<T>, products.rows().blocks(), kBlockThreads,
                   problem, head, products.rows(), pairs, call.outputs[kLogTotals].As<T>());
      products.Sum(pairs, false, problem.values, problem.Result(call.outputs[kResult]));
    }
  });
}

void AttentionGradientOp::Run(const CudaCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (FillIfUnpaired(problem, call)) return;
  const AttentionFactors gradients(settings, call.outputs);
  const std::span<const TensorView> later = call.inputs.subspan(settings.operands());
  const HeadMatrices of_result = problem.Result(later[kOfResult]);
  VisitFloating(call.inputs[0].dtype, [&]<typename T>() {
    for (int64_t head = 0; head < problem.heads; ++head) {
      const HeadProducts<T> products(call, problem, head, 2);
      T* pairs = products.pairs(0);
      T* slopes = products.pairs(1);
      products.Dots(problem.queries, problem.keys, pairs);
      products.Dots(of_result, problem.values, slopes);
      LaunchKernel(call, AttentionSlopesKernel<T>, products.rows().blocks(), kBlockThreads, problem,
                   head, products.rows(), later[kLogTotals].As<const T>(), pairs, slopes);
      products.Sum(pairs, true, of_result, gradients.values);
      products.Sum(slopes, true, problem.queries, gradients.keys);
      products.Sum(slopes, false, problem.keys, gradients.queries);
    }
  });
}

}  // namespace tally::internal
