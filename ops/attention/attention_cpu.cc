// A block of queries meets the keys a tile at a time, with a running maximum and total for its
// softmax (Dao et al., "FlashAttention", 2022). A tile has a row for each key, so each query keeps
// to one lane, and nothing is added across lanes. In a narrow call, the products round the weights
// and their slopes as they read them.

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstring>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/attention/attention_problem.h"
#include "tally/ops/common/products_cpu.h"
#include "tally/ops/common/storage.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/attention/attention_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/philox-inl.h"
#include "tally/ops/common/row-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

constexpr int64_t kTileKeys = 128;
constexpr int64_t kTileSize = kTileKeys * kQueryBlock;

// Where some rows of an output are added up: in place or, if they are bfloat16, in `scratch`.
template <typename Stored>
struct RowSums {
  using T = Computed<Stored>;
  static constexpr bool kIsNarrow = !std::same_as<T, Stored>;

  RowSums(const HeadMatrices& matrices, Stored* first, int64_t rows, float* scratch)
      : output(first), rows(rows), width(matrices.width), output_stride(matrices.row_stride) {
    if constexpr (kIsNarrow) {
      data = scratch;
    } else {
      data = first;
    }
  }

  int64_t row_stride() const { return kIsNarrow ? width : output_stride; }
  T* Row(int64_t row) const { return data + row * row_stride(); }

  void Clear() const {
    for (int64_t row = 0; row < rows; ++row) std::fill_n(Row(row), width, T{0});
  }

  void Scale(const T* factors) const {
    for (int64_t row = 0; row < rows; ++row) {
      const T factor = factors[row];
      MapRow(
          width, [factor]<typename V>(V x) HWY_ATTR { return x * V(factor); }, Row(row), Row(row));
    }
  }

  HWY_FLATTEN void Finish() const {
    if constexpr (kIsNarrow) {
      for (int64_t row = 0; row < rows; ++row) {
        const float* from = Row(row);
        Stored* to = output + row * output_stride;
        ForEachVector(width, [=](int64_t i, int64_t count)
                                 HWY_ATTR { Store(Load(from + i, count), to + i, count); });
      }
    }
  }

  T* data;
  Stored* output;
  int64_t rows, width, output_stride;
};

// A block of one head's queries, and their current tile of keys.
template <typename Stored>
struct Tile {
  using T = Computed<Stored>;
  using Product = ProblemFor<Stored>;

  Tile(const AttentionProblem& problem, int64_t matrix, int64_t block)
      : problem(problem),
        sample(matrix / problem.heads),
        head(matrix % problem.heads),
        first_query(block * kQueryBlock),
        queries(std::min(kQueryBlock, problem.queries.length - first_query)),
        first_total(matrix * problem.queries.length + first_query) {
    for (int i = 0; i < kQueryBlock; ++i) positions[i] = static_cast<T>(i);
  }

  // Moves to the next keys that these queries may see, if there are any.
  bool Advance() {
    first_key += keys;
    keys = std::min(kTileKeys, problem.KeysFor(first_query + queries) - first_key);
    for (int64_t key = 0; key < keys; ++key) {
      first_seers[key] = static_cast<T>(problem.FirstQuery(sample, first_key + key) - first_query);
    }
    if (problem.drops) DrawDropout();
    return keys > 0;
  }

  void DrawDropout() {
    const int64_t begin = problem.WordOf(sample, head, first_query, first_key);
    const uint32_t threshold = problem.drop_threshold;
    const auto scale = static_cast<T>(problem.kept_scale);
    ForEachRandomTile(*problem.random, begin, begin + keys * kQueryBlock,
                      [&](int64_t first, int64_t count, const uint32_t* words) HWY_ATTR {
                        T* to = kept + (first - begin);
                        for (int64_t i = 0; i < count; ++i)
                          to[i] = words[i] < threshold ? 0 : scale;
                      });
  }

  Stored* QueryRow(const HeadMatrices& matrices, int64_t query = 0) const {
    return matrices.At<Stored>(sample, head, first_query + query);
  }

  RowSums<Stored> QuerySums(const HeadMatrices& output) {
    return {output, QueryRow(output), queries, scratch};
  }

  // Sets `pairs` to the dot product of each row at the keys with each at the queries. Lanes without
  // a query get zeros.
  void Dots(const HeadMatrices& at_keys, const HeadMatrices& at_queries, T* pairs) const {
    if (queries % kLanesOf<T> != 0) std::fill_n(pairs, keys * kQueryBlock, T{0});
    Gemm(Product{.m = keys,
                 .n = queries,
                 .k = at_keys.width,
                 .a = {at_keys.At<Stored>(sample, head, first_key), at_keys.row_stride, 1},
                 .b = {QueryRow(at_queries), 1, at_queries.row_stride},
                 .c = pairs,
                 .c_row_stride = kQueryBlock},
         Parallel::Alone());
  }

  // Fills `weights`, and returns the scale that they have yet to be multiplied by.
  T SetScores() {
    Dots(problem.keys, problem.queries, weights);
    const auto scale = static_cast<T>(problem.scale);
    if (problem.bias.data == nullptr && problem.mask.data == nullptr) return scale;
    for (int64_t at = 0; at < keys * kQueryBlock; at += kQueryBlock) {
      for (int64_t lane = at; lane < at + queries; lane += kLanesOf<T>) {
        Store(Load(weights + lane) * LanesOf<T>(scale), weights + lane);
      }
    }
    const auto add = [](auto bias, T& score) HWY_ATTR { score += static_cast<T>(bias); };
    if (problem.bias.is_narrow) {
      ForEachPair<const Stored>(problem.bias, weights, add);
    } else {
      ForEachPair<const T>(problem.bias, weights, add);
    }
    ForEachPair<const bool>(problem.mask, weights, [](bool seen, T& score) HWY_ATTR {
      const T choices[] = {T(-INFINITY), score};  // A branch would be hard to predict.
      score = choices[seen];
    });
    return 1;
  }

  // Calls body(element of `values`, element of `pairs`), if there are any `values`.
  template <typename Value, typename Body>
  void ForEachPair(const PairValues& values, T* pairs, const Body& body) const {
    if (values.data == nullptr) return;
    Value* row = values.At<Value>(sample, head, first_query, first_key);
    const int64_t count = keys;
    const int64_t stride = values.key_stride;
    for (int64_t query = 0; query < queries; ++query) {
      const int64_t first = query * values.query_stride;
      for (int64_t key = 0; key < count; ++key) {
        body(row[first + key * stride], pairs[key * kQueryBlock + query]);
      }
    }
  }

  // Gives each query the rows at the keys, weighted by `pairs`. Later tiles add to the first.
  void SumOverKeys(const T* pairs, const HeadMatrices& at_keys, const RowSums<Stored>& sums) const {
    Gemm(Product{.m = queries,
                 .n = sums.width,
                 .k = keys,
                 .a = {pairs, 1, kQueryBlock},
                 .b = {at_keys.At<Stored>(sample, head, first_key), at_keys.row_stride, 1},
                 .c = sums.data,
                 .c_row_stride = sums.row_stride(),
                 .accumulate = first_key > 0},
         Parallel::Alone());
  }

  // Adds to each key the rows at the queries, weighted by `pairs`.
  void SumOverQueries(const T* pairs, const HeadMatrices& at_queries,
                      const RowSums<Stored>& sums) const {
    Gemm(Product{.m = keys,
                 .n = sums.width,
                 .k = queries,
                 .a = {pairs, kQueryBlock, 1},
                 .b = {QueryRow(at_queries), at_queries.row_stride, 1},
                 .c = sums.Row(first_key),
                 .c_row_stride = sums.row_stride(),
                 .accumulate = true},
         Parallel::Alone());
  }

  // The scaled scores of the queries from `lane` on, or minus infinity where they are masked.
  LanesOf<T> Score(int64_t key, int64_t lane, const LanesOf<T>& scale) const {
    using V = LanesOf<T>;
    return Select(Load(positions + lane) < V(first_seers[key]), V(-INFINITY),
                  Load(weights + key * kQueryBlock + lane) * scale);
  }

  const AttentionProblem& problem;
  int64_t sample, head, first_query, queries, first_total;
  int64_t first_key = 0;
  int64_t keys = 0;
  T first_seers[kTileKeys];  // AttentionProblem::FirstQuery, as a position in the block.
  alignas(kCpuAlignment) T positions[kQueryBlock];
  alignas(kCpuAlignment) T weights[kTileSize];  // First the scores.
  alignas(kCpuAlignment) T kept[kTileSize];     // Dropout's factors.
  alignas(kCpuAlignment) float scratch[RowSums<Stored>::kIsNarrow ? kQueryBlock * kWidestNarrowHead
                                                                  : 1];
};

template <typename T>
struct RunningSoftmax {
  RunningSoftmax() { std::ranges::fill(largest, -INFINITY); }

  // Turns the tile's scores into weights, which have yet to be divided by `total`.
  template <typename Stored>
  HWY_FLATTEN void Include(Tile<Stored>& tile, T pending_scale) {
    using V = LanesOf<T>;
    const V scale(pending_scale);
    const int64_t keys = tile.keys;
    const bool drops = tile.problem.drops;
    for (int64_t lane = 0; lane < tile.queries; lane += kLanesOf<T>) {
      const V before = Load(largest + lane);
      V after = before;
      for (int64_t key = 0; key < keys; ++key) {
        const V score = tile.Score(key, lane, scale);
        Store(score, tile.weights + key * kQueryBlock + lane);
        after = Max(after, score);
      }
      const V shift = Select(after == V(-INFINITY), V(0), after);
      V sum(0);
      for (int64_t at = lane; at < keys * kQueryBlock; at += kQueryBlock) {
        const V weight = Decay(Load(tile.weights + at) - shift);
        Store(drops ? weight * Load(tile.kept + at) : weight, tile.weights + at);
        sum = sum + weight;
      }
      const V factor = Decay(before - shift);
      Store(factor, correction + lane);
      Store(Load(total + lane) * factor + sum, total + lane);
      Store(after, largest + lane);
    }
  }

  // Leaves the reciprocals of the totals in `correction`, and the terms of each LogTotal in
  // `largest` and `total`.
  HWY_FLATTEN void Finish(int64_t queries) {
    using V = LanesOf<T>;
    for (int64_t lane = 0; lane < queries; lane += kLanesOf<T>) {
      const V sum = Load(total + lane);
      Store(Select(sum == V(0), V(0), V(1) / sum), correction + lane);
      Store(Select(sum == V(0), V(INFINITY), Load(largest + lane)), largest + lane);
      Store(Select(sum == V(0), V(0), Log(sum)), total + lane);
    }
  }

  T largest[kQueryBlock];
  T total[kQueryBlock] = {};
  T correction[kQueryBlock];  // What the results so far must be multiplied by.
};

template <typename Stored>
void AttendBlock(Tile<Stored>& tile, const HeadMatrices& result, Computed<Stored>* log_totals) {
  const AttentionProblem& problem = tile.problem;
  const RowSums<Stored> sums = tile.QuerySums(result);
  RunningSoftmax<Computed<Stored>> softmax;
  while (tile.Advance()) {
    softmax.Include(tile, tile.SetScores());
    if (tile.first_key > 0) sums.Scale(softmax.correction);
    tile.SumOverKeys(tile.weights, problem.values, sums);
  }
  softmax.Finish(tile.queries);
  sums.Scale(softmax.correction);
  sums.Finish();
  for (int64_t query = 0; query < tile.queries; ++query) {
    problem.StoreTotal(log_totals, tile.first_total + query,
                       {softmax.largest[query], softmax.total[query]});
  }
}

// The backward pass through a tile's softmax.
template <typename Stored>
struct SoftmaxSlopes {
  using T = Computed<Stored>;

  SoftmaxSlopes(const Tile<Stored>& tile, const LaterInputs& later) : of_result(later.of_result) {
    const HeadMatrices& result = later.result;
    const T* totals = static_cast<const T*>(later.log_totals);
    for (int64_t query = 0; query < tile.queries; ++query) {
      const LogTotal<T> total = tile.problem.LoadTotal(totals, tile.first_total + query);
      largest[query] = total.largest;
      rests[query] = total.rest;
      means[query] = static_cast<T>(SumOverRow(
          result.width, [](auto a, auto b) HWY_ATTR { return a * b; }, tile.QueryRow(result, query),
          tile.QueryRow(of_result, query)));
    }
  }

  // Sets the tile's weights, and `slopes` to the gradient of its scores times `factor`.
  void Set(Tile<Stored>& tile, T factor) {
    const T pending_scale = tile.SetScores();
    tile.Dots(tile.problem.values, of_result, slopes);
    Differentiate(tile, pending_scale, factor);
  }

  HWY_FLATTEN void Differentiate(Tile<Stored>& tile, T pending_scale, T slope_factor) {
    using V = LanesOf<T>;
    const V scale(pending_scale);
    const V factor(slope_factor);
    const int64_t keys = tile.keys;
    const bool drops = tile.problem.drops;
    for (int64_t lane = 0; lane < tile.queries; lane += kLanesOf<T>) {
      const V shift = Load(largest + lane);
      const V rest = Load(rests + lane);
      const V mean = Load(means + lane);
      for (int64_t key = 0; key < keys; ++key) {
        const int64_t at = key * kQueryBlock + lane;
        const V weight = Decay(tile.Score(key, lane, scale) - shift - rest);
        const V kept = drops ? Load(tile.kept + at) : V(1);
        Store(weight * kept, tile.weights + at);
        Store(weight * factor * (Load(slopes + at) * kept - mean), slopes + at);
      }
    }
  }

  HeadMatrices of_result;
  T largest[kQueryBlock] = {};  // These two are the terms of each LogTotal.
  T rests[kQueryBlock] = {};
  T means[kQueryBlock] = {};  // Of the weights' gradients, weighted.
  alignas(kCpuAlignment) T slopes[kTileSize];
};

// Takes one head of the keys and values, and every block of queries that it serves.
template <typename Stored>
void DifferentiateHead(const AttentionProblem& problem, const LaterInputs& later,
                       const AttentionFactors& gradients, int64_t first_matrix, float* scratch) {
  const auto sums_of = [&](const HeadMatrices& output, float* own_scratch) HWY_ATTR {
    Stored* first = output.At<Stored>(first_matrix / problem.heads, first_matrix % problem.heads);
    return RowSums<Stored>(output, first, output.length, own_scratch);
  };
  const int64_t key_floats =
      RowSums<Stored>::kIsNarrow ? problem.keys.length * problem.keys.width : 0;
  const RowSums<Stored> of_keys = sums_of(gradients.keys, scratch);
  const RowSums<Stored> of_values = sums_of(gradients.values, scratch + key_floats);
  of_keys.Clear();
  of_values.Clear();
  for (int64_t matrix = first_matrix; matrix < first_matrix + problem.keys.group; ++matrix) {
    for (int64_t block = 0; block < problem.query_blocks; ++block) {
      Tile<Stored> tile(problem, matrix, block);
      const RowSums<Stored> of_queries = tile.QuerySums(gradients.queries);
      SoftmaxSlopes<Stored> softmax(tile, later);
      while (tile.Advance()) {
        softmax.Set(tile, static_cast<Computed<Stored>>(problem.scale));
        tile.SumOverQueries(tile.weights, softmax.of_result, of_values);
        tile.SumOverQueries(softmax.slopes, problem.queries, of_keys);
        tile.SumOverKeys(softmax.slopes, problem.keys, of_queries);
      }
      of_queries.Finish();
    }
  }
  of_keys.Finish();
  of_values.Finish();
}

}  // namespace

// The range counts blocks of queries through all heads of all samples.
void AttendBlocks(const AttentionProblem& problem, const CpuCall& call, int64_t begin,
                  int64_t end) {
  const TensorView& result = call.outputs[AttentionOp::kResult];
  const TensorView& totals = call.outputs[AttentionOp::kLogTotals];
  VisitStorage(result.dtype, [&]<typename Stored>() {
    for (int64_t i = begin; i < end; ++i) {
      Tile<Stored> tile(problem, i / problem.query_blocks, i % problem.query_blocks);
      AttendBlock(tile, problem.Result(result), totals.As<Computed<Stored>>());
    }
  });
}

// The range counts heads of the keys and values. All use the first one's part of the workspace,
// which then stays in the cache.
void DifferentiateHeads(const AttentionProblem& problem, const LaterInputs& later,
                        const AttentionFactors& gradients, const CpuCall& call, int64_t begin,
                        int64_t end) {
  VisitStorage(call.inputs[0].dtype, [&]<typename Stored>() {
    const size_t offset = RowSums<Stored>::kIsNarrow ? begin * problem.HeadSumBytes() : 0;
    for (int64_t head = begin; head < end; ++head) {
      DifferentiateHead<Stored>(problem, later, gradients, head * problem.keys.group,
                                reinterpret_cast<float*>(call.workspace.data() + offset));
    }
  });
}

// `block` counts as in AttendBlocks.
void AddToBiasGradient(const AttentionProblem& problem, const LaterInputs& later,
                       const PairValues& gradient, DType dtype, int64_t block) {
  VisitFloating(dtype, [&]<typename T>() {
    Tile<T> tile(problem, block / problem.query_blocks, block % problem.query_blocks);
    SoftmaxSlopes<T> softmax(tile, later);
    while (tile.Advance()) {
      softmax.Set(tile, 1);
      tile.template ForEachPair<T>(gradient, softmax.slopes,
                                   [](T& sum, T slope) HWY_ATTR { sum += slope; });
    }
  });
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

HWY_EXPORT(AttendBlocks);
HWY_EXPORT(DifferentiateHeads);
HWY_EXPORT(AddToBiasGradient);

// How many groups of this many queries make a task that is worth handing to another thread.
int64_t GroupsPerTask(const AttentionProblem& problem, int64_t queries) {
  constexpr int64_t kTaskCost = int64_t{1} << 20;
  constexpr int64_t kSoftmaxCost = 64;
  const int64_t pair_cost = problem.keys.width + problem.values.width + kSoftmaxCost;
  return kTaskCost / (queries * problem.keys.length * pair_cost) + 1;
}

// Without a pair of a query and a key, every output is zeros.
bool ClearIfUnpaired(const AttentionProblem& problem, const CpuCall& call) {
  if (problem.paired()) return false;
  for (const TensorView& output : call.outputs) {
    if (output.size() > 0) std::memset(output.data, 0, output.bytes());
  }
  return true;
}

}  // namespace

void AttentionOp::Run(const CpuCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (ClearIfUnpaired(problem, call)) return;
  call.parallel.ForRanges(problem.batch * problem.heads * problem.query_blocks,
                          GroupsPerTask(problem, kQueryBlock), [&](int64_t begin, int64_t end) {
                            HWY_DYNAMIC_DISPATCH(AttendBlocks)(problem, call, begin, end);
                          });
}

void AttentionGradientOp::Run(const CpuCall& call) const {
  const AttentionProblem problem(settings, call.inputs);
  if (ClearIfUnpaired(problem, call)) return;
  const AttentionFactors gradients(settings, call.outputs);
  const LaterInputs later(problem, call.inputs.subspan(settings.operands()));
  call.parallel.ForRanges(
      problem.key_matrices(),
      GroupsPerTask(problem, 2 * problem.keys.group * problem.query_blocks * kQueryBlock),
      [&](int64_t begin, int64_t end) {
        HWY_DYNAMIC_DISPATCH(DifferentiateHeads)(problem, later, gradients, call, begin, end);
      });
}

// A task takes all the blocks of queries that add to its part of the gradient, in order.
void AttentionBiasGradientOp::Run(const CpuCall& call) const {
  const TensorView& result = call.outputs[0];
  if (!StartFromSum(call, sum())) RunOn(FillOp(result, 0), call, {}, result);
  const AttentionProblem problem(settings, call.inputs);
  if (!problem.paired()) return;
  const Shape samples = settings.Samples(call.inputs[0]);
  const PairValues gradient(result, samples);
  const BiasGroups blocks(result.shape, samples, problem.heads, problem.query_blocks, /*keys=*/1);
  const LaterInputs later(problem, call.inputs.subspan(settings.operands()));
  const int64_t grain = GroupsPerTask(problem, blocks.summed.size() * kQueryBlock);
  call.parallel.ForRanges(blocks.kept.size(), grain, [&](int64_t begin, int64_t end) {
    for (int64_t part = begin; part < end; ++part) {
      for (int64_t i = 0; i < blocks.summed.size(); ++i) {
        const int64_t block = blocks.kept.Offset(part) + blocks.summed.Offset(i);
        HWY_DYNAMIC_DISPATCH(AddToBiasGradient)(problem, later, gradient, result.dtype, block);
      }
    }
  });
}

}  // namespace tally::internal
#endif
