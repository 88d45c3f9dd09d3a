// One band of one head's queries at a time: cuBLAS multiplies the factors where they lie, and a
// kernel in between turns the dot products, [batch, queries, keys] in the workspace, into weights.

#include <algorithm>

#include "tally/backend/cuda/blas.h"
#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/philox.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/attention/attention_problem.h"
#include "tally/ops/common/rows.cuh"
#include "tally/ops/common/storage.h"

namespace tally::internal {
namespace {

// Some queries of one head, in every sample, and the first keys, which are all that they see.
struct QueryBand {
  int64_t head, first_query, queries, keys;
};

// One thread's part in the pairs of one query.
template <typename T>
struct QueryPairs {
  __device__ QueryPairs(const AttentionProblem& problem, const QueryBand& band, const TeamRow& row)
      : problem(problem),
        row(row),
        head(band.head),
        sample(row.index / band.queries),
        query(band.first_query + row.index % band.queries) {}

  // Calls body(key, offset of the pair).
  template <typename Body>
  __device__ void ForEach(Body body) const {
    for (int64_t key = PlaceInTeam(row.teams); key < row.length; key += row.teams.size) {
      body(key, row.offset + key);
    }
  }

  __device__ T Score(int64_t key, T dot) const {
    if (query < problem.FirstQuery(sample, key) ||
        (problem.mask.data != nullptr && !*problem.mask.At<bool>(sample, head, query, key))) {
      return T(-INFINITY);
    }
    const T score = dot * T(problem.scale);
    if (problem.bias.data == nullptr) return score;
    if (!problem.bias.is_narrow) return score + *problem.bias.At<T>(sample, head, query, key);
    return score + static_cast<float>(*problem.bias.At<BFloat16>(sample, head, query, key));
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
__global__ void AttentionWeightsKernel(AttentionProblem problem, QueryBand band, MatrixRows rows,
                                       T* pairs, T* log_totals) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const QueryPairs<T> own(problem, band, row);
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
      if (key > 0) return;
      problem.StoreTotal(
          log_totals, own.total_index(),
          total == 0 ? LogTotal<T>{T(INFINITY), 0} : LogTotal<T>{largest, Log(total)});
    });
  });
}

// Turns `pairs` into weights, and `slopes` from their gradient into that of the scores, times
// `factor`.
template <typename T>
__global__ void AttentionSlopesKernel(AttentionProblem problem, QueryBand band, MatrixRows rows,
                                      const T* log_totals, T factor, T* pairs, T* slopes) {
  ForEachTeamRow(rows, [&](const TeamRow& row) {
    const QueryPairs<T> own(problem, band, row);
    double sum = 0;
    own.ForEach([&](int64_t key, int64_t at) {
      const LogTotal<T> total = problem.LoadTotal(log_totals, own.total_index());
      pairs[at] = Exp(own.Score(key, pairs[at]) - total.largest - total.rest);
      slopes[at] *= own.Kept(key);
      sum += pairs[at] * slopes[at];
    });
    const auto mean = static_cast<T>(SumInTeam(row.teams, sum));
    own.ForEach([&](int64_t key, int64_t at) {
      slopes[at] = pairs[at] * factor * (slopes[at] - mean);
      pairs[at] *= own.Kept(key);
    });
  });
}

// A thread adds up the slopes that share one element of the bias.
template <typename T>
__global__ void AttentionBiasKernel(QueryBand band, BiasGroups groups, const T* slopes,
                                    PairValues gradient) {
  for (int64_t i = ThreadInGrid(); i < groups.kept.size(); i += ThreadsInGrid()) {
    const int64_t first = groups.kept.Offset(i);
    double sum = 0;
    for (int64_t j = 0; j < groups.summed.size(); ++j)
      sum += slopes[first + groups.summed.Offset(j)];
    const int64_t row = first / band.keys;
    *gradient.At<T>(row / band.queries, band.head, band.first_query + row % band.queries,
                    first % band.keys) += static_cast<T>(sum);
  }
}

template <typename Body>
void ForEachQueryBand(const AttentionProblem& problem, const Body& body) {
  const int64_t length = BandLength(problem.causal, problem.queries.length);
  for (int64_t head = 0; head < problem.heads; ++head) {
    for (int64_t first = 0; first < problem.queries.length; first += length) {
      const int64_t end = std::min(first + length, problem.queries.length);
      body(QueryBand{head, first, end - first, problem.KeysFor(end)});
    }
  }
}

// The products of one band. The end of the workspace holds `matrices` arrays of pairs and then, in
// a narrow call, the one that is being multiplied.
template <typename Stored>
class BandProducts {
 public:
  using T = Computed<Stored>;

  BandProducts(const CudaCall& call, const AttentionProblem& problem, const QueryBand& band,
               int matrices)
      : call_(call),
        problem_(problem),
        band_(band),
        dtype_(call.inputs[0].dtype),
        spec_(TensorSpec::RowMajor(Widened(dtype_), {problem.batch, band.queries, band.keys})),
        room_(problem.batch * BandLength(problem.causal, problem.queries.length) *
              problem.keys.length),
        for_blas_(
            call.workspace.first(call.workspace.size() - room_ * BytesPerPair(dtype_, matrices))) {}

  T* weights() const { return reinterpret_cast<T*>(for_blas_.data() + for_blas_.size()); }
  T* slopes() const { return weights() + room_; }

  void SetWeights(T* log_totals) const {
    Dots(problem_.queries, problem_.keys, weights());
    const MatrixRows rows(spec_);
    LaunchKernel(call_, AttentionWeightsKernel<T>, rows.blocks(), kBlockThreads, problem_, band_,
                 rows, weights(), log_totals);
  }

  // Sets the weights, and the slopes to the gradient of the scores times `factor`.
  void SetSlopes(std::span<const TensorView> later, T factor) const {
    Dots(problem_.queries, problem_.keys, weights());
    Dots(problem_.Result(later[AttentionBase::kOfResult]), problem_.values, slopes());
    const MatrixRows rows(spec_);
    LaunchKernel(call_, AttentionSlopesKernel<T>, rows.blocks(), kBlockThreads, problem_, band_,
                 rows, later[AttentionBase::kSavedLogTotals].As<const T>(), factor, weights(),
                 slopes());
  }

  // Gives each query the rows at the keys, weighted by `pairs`.
  void SumOverKeys(T* pairs, const HeadMatrices& at_keys, const HeadMatrices& sums) const {
    call_.blas.Multiply({.dtype = dtype_,
                         .batch = problem_.batch,
                         .m = band_.queries,
                         .n = sums.width,
                         .k = band_.keys,
                         .a = {AsFactor(pairs), false, band_.keys, band_.queries * band_.keys},
                         .b = Factor(at_keys, 0, false),
                         .c = sums.At<Stored>(0, band_.head, band_.first_query),
                         .c_row_stride = sums.row_stride,
                         .c_batch_stride = sums.sample_stride},
                        for_blas_);
  }

  // Gives each key the rows at the queries, weighted by `pairs`.
  void SumOverQueries(T* pairs, const HeadMatrices& at_queries, const HeadMatrices& sums,
                      bool accumulate) const {
    call_.blas.Multiply({.dtype = dtype_,
                         .batch = problem_.batch,
                         .m = band_.keys,
                         .n = sums.width,
                         .k = band_.queries,
                         .a = {AsFactor(pairs), true, band_.keys, band_.queries * band_.keys},
                         .b = Factor(at_queries, band_.first_query, false),
                         .c = sums.At<Stored>(0, band_.head),
                         .accumulate = accumulate,
                         .c_row_stride = sums.row_stride,
                         .c_batch_stride = sums.sample_stride},
                        for_blas_);
  }

 private:
  void Dots(const HeadMatrices& at_queries, const HeadMatrices& at_keys, T* pairs) const {
    call_.blas.Multiply({.dtype = dtype_,
                         .batch = problem_.batch,
                         .m = band_.queries,
                         .n = band_.keys,
                         .k = at_keys.width,
                         .a = Factor(at_queries, band_.first_query, false),
                         .b = Factor(at_keys, 0, true),
                         .c = pairs,
                         .c_dtype = spec_.dtype},
                        for_blas_);
  }

  const void* AsFactor(T* pairs) const {
    if (dtype_ == spec_.dtype) return pairs;
    const TensorView rounded{TensorSpec::RowMajor(dtype_, spec_.shape),
                             call_.workspace.last(room_ * sizeof(Stored)).data()};
    RunOn(CopyOp(dtype_), call_, {TensorView{spec_, pairs}}, rounded);
    return rounded.data;
  }

  BlasMatrices Factor(const HeadMatrices& matrices, int64_t first_row, bool transposed) const {
    return {matrices.At<Stored>(0, band_.head, first_row), transposed, matrices.row_stride,
            matrices.sample_stride};
  }

  const CudaCall& call_;
  const AttentionProblem& problem_;
  QueryBand band_;
  DType dtype_;      // Of the factors.
  TensorSpec spec_;  // Of the pairs.
  int64_t room_;     // For the pairs of any band.
  std::span<std::byte> for_blas_;
};

void ClearAttentionOutputs(const CudaCall& call) {
  for (const TensorView& output : call.outputs) RunOn(FillOp(output, 0), call, {}, output);
}

}  // namespace

// Without a pair of a query and a key, every output is zeros.
void AttentionOp::Run(const CudaCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (!problem.paired()) return ClearAttentionOutputs(call);
  VisitStorage(call.inputs[0].dtype, [&]<typename Stored>() {
    ForEachQueryBand(problem, [&](const QueryBand& band) {
      const BandProducts<Stored> products(call, problem, band, 1);
      products.SetWeights(call.outputs[kLogTotals].As<Computed<Stored>>());
      products.SumOverKeys(products.weights(), problem.values,
                           problem.Result(call.outputs[kResult]));
    });
  });
}

void AttentionGradientOp::Run(const CudaCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (!problem.paired()) return ClearAttentionOutputs(call);
  // Unless a head's keys all meet exactly one band, their gradients are added up from zeros.
  const int64_t queries = problem.queries.length;
  const bool adds = problem.keys.group > 1 || BandLength(problem.causal, queries) < queries ||
                    problem.KeysFor(queries) < problem.keys.length;
  if (adds) ClearAttentionOutputs(call);
  const AttentionFactors gradients(settings, call.outputs);
  const std::span<const TensorView> later = call.inputs.subspan(settings.operands());
  const HeadMatrices of_result = problem.Result(later[kOfResult]);
  VisitStorage(call.inputs[0].dtype, [&]<typename Stored>() {
    ForEachQueryBand(problem, [&](const QueryBand& band) {
      const BandProducts<Stored> products(call, problem, band, 2);
      products.SetSlopes(later, static_cast<Computed<Stored>>(problem.scale));
      products.SumOverQueries(products.weights(), of_result, gradients.values, adds);
      products.SumOverQueries(products.slopes(), problem.queries, gradients.keys, adds);
      products.SumOverKeys(products.slopes(), problem.keys, gradients.queries);
    });
  });
}

void AttentionBiasGradientOp::Run(const CudaCall& call) const {
  if (!StartFromSum(call, sum())) ClearAttentionOutputs(call);
  const AttentionProblem problem(settings, call.inputs);
  if (!problem.paired()) return;
  const TensorView& result = call.outputs[0];
  const Shape samples = settings.Samples(call.inputs[0]);
  VisitFloating(result.dtype, [&]<typename T>() {
    ForEachQueryBand(problem, [&](const QueryBand& band) {
      const BandProducts<T> products(call, problem, band, 2);
      products.SetSlopes(call.inputs.subspan(settings.operands()), 1);
      const BiasGroups groups(result.shape, samples, /*heads=*/1, band.queries, band.keys);
      const T* slopes = products.slopes();
      LaunchKernel(call, AttentionBiasKernel<T>, BlocksFor(groups.kept.size()), kBlockThreads, band,
                   groups, slopes, PairValues(result, samples));
    });
  });
}

}  // namespace tally::internal
