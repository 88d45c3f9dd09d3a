// The rows of a batch are independent, so each task takes some of them through all the steps, and
// waits for no other. Where there are too few rows for that, the threads share each step's product.

#include <algorithm>
#include <concepts>
#include <cstring>
#include <variant>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/common/products_cpu.h"
#include "tally/ops/recurrent/recurrent_cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/recurrent/recurrent_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {

using VectorStep = std::variant<const CellStep<float>*, const CellStep<BFloat16>*,
                                const CellGradientStep<float>*, const CellGradientStep<BFloat16>*>;

namespace {

// GCC would clone the members without `this`, and does not flatten clones. `used` prevents that.
struct FloatLanes {
  using Value = FloatVec;

  [[gnu::used]] FloatVec Load(const float* from) const { return HWY_NAMESPACE::Load(from, count); }
  [[gnu::used]] FloatVec Load(const BFloat16* from) const {
    return HWY_NAMESPACE::Load(from, count);
  }
  [[gnu::used]] void Store(FloatVec value, float* to) const {
    HWY_NAMESPACE::Store(value, to, count);
  }
  [[gnu::used]] void Store(FloatVec value, BFloat16* to) const {
    HWY_NAMESPACE::Store(value, to, count);
  }
  static FloatVec Sigmoid(FloatVec x) {
    const FloatVec decay = Decay(-Abs(x));
    return Select(x < FloatVec(0), decay, FloatVec(1)) / (FloatVec(1) + decay);
  }
  static FloatVec Tanh(FloatVec x) { return HWY_NAMESPACE::Tanh(x); }

  int64_t count;
};

// It would likewise clone a lambda that ForEachVector took.
template <typename Body>
void ForEachUnit(int64_t size, const Body& body) {
  int64_t unit = 0;
  for (; unit + kFloatLanes <= size; unit += kFloatLanes) body(FloatLanes{kFloatLanes}, unit);
  if (unit < size) body(FloatLanes{size - unit}, unit);
}

// These take the step by value, so that the compiler need not read it again after each store.
template <typename Stored>
HWY_FLATTEN void StepCellRows(const CellStep<Stored> step, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    if (step.ends.IsPast(row)) {
      ForEachUnit(step.size,
                  [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.Skip(lanes, row, unit); });
      continue;
    }
    ForEachUnit(step.size,
                [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.SetGates(lanes, row, unit); });
    ForEachUnit(step.size,
                [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.SetState(lanes, row, unit); });
  }
}

template <typename Stored>
HWY_FLATTEN void StepCellRows(const CellGradientStep<Stored> step, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    if (step.ends.IsPast(row)) {
      ForEachUnit(step.size,
                  [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.Skip(lanes, row, unit); });
      continue;
    }
    ForEachUnit(step.size,
                [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.Take(lanes, row, unit); });
    if (!step.Starts(row)) continue;
    ForEachUnit(step.size,
                [&](FloatLanes lanes, int64_t unit) HWY_ATTR { step.KeepStart(lanes, row, unit); });
  }
}

}  // namespace

void StepCells(const VectorStep& step, int64_t begin, int64_t end) {
  std::visit([&](const auto* each) HWY_ATTR { StepCellRows(*each, begin, end); }, step);
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

HWY_EXPORT(StepCells);

template <typename Step>
void StepRows(const Step& step, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(StepCells)(&step, begin, end);
}

template <template <typename> typename Step>
void StepRows(const Step<double>& step, int64_t begin, int64_t end) {
  for (int64_t row = begin; row < end; ++row) {
    for (int64_t unit = 0; unit < step.size; ++unit) step(OneLane<double>(), row, unit);
  }
}

// Some rows of the batch, and the threads that may work on them.
struct RowGroup {
  // Computes these rows of a product for the whole batch.
  template <typename Problem>
  void Multiply(Problem product) const {
    product.m = end - begin;
    product.a.data += begin * product.a.row_stride;
    product.c += begin * product.c_row_stride;
    Gemm(product, shared != nullptr ? *shared : Parallel::Alone());
  }

  template <typename Step>
  void Take(const Step& step) const {
    if (shared == nullptr) return StepRows(step, begin, end);
    constexpr int64_t kTaskUnits = 4096;
    shared->ForRanges(end, kTaskUnits / step.size + 1,
                      [&](int64_t first, int64_t last) { StepRows(step, first, last); });
  }

  int64_t begin, end;
  const Parallel* shared;  // Null unless these are all the rows.
};

// Without a packed weight, each group would pack it again in every step.
void ForEachRowGroup(const Parallel& parallel, const RecurrentSizes& sizes, bool packed,
                     absl::FunctionRef<void(const RowGroup&)> body) {
  constexpr int64_t kFewestRows = 3;  // Fewer would only wait for the weight to arrive.
  constexpr int64_t kMostRows = 48;   // More would push their gates out of the cache.
  constexpr int64_t kTaskCost = int64_t{1} << 19;
  constexpr int64_t kGateCost = 32;
  if (!packed || sizes.batch < 2 * kFewestRows) return body({0, sizes.batch, &parallel});
  const int64_t cost = sizes.steps * sizes.batch * sizes.width * (sizes.hidden + kGateCost);
  const int64_t threads = std::clamp<int64_t>(std::min(sizes.batch / kFewestRows, cost / kTaskCost),
                                              1, parallel.threads());
  const int64_t groups = ((sizes.batch - 1) / (threads * kMostRows) + 1) * threads;
  parallel.For(groups, [&](int64_t i) {
    body({i * sizes.batch / groups, (i + 1) * sizes.batch / groups, nullptr});
  });
}

// Packs `b` at the front of the workspace, if `bytes` are set aside for that.
template <typename Problem>
void PackWeight(const CpuCall& call, size_t bytes, Problem& product) {
  if (bytes == 0) return;
  auto* packed = reinterpret_cast<float*>(call.workspace.data());
  if constexpr (!std::same_as<Problem, GemmProblem<double>>) {
    PackFactor(product, packed, call.parallel);
  }
  product.packed_b = packed;
}

// Calls `visit.operator()<Stored, Problem>()`.
template <typename Visitor>
void VisitCellTypes(const RecurrentSizes& sizes, const Visitor& visit) {
  if (sizes.is_narrow()) return visit.template operator()<BFloat16, MixedProblem>();
  if (sizes.weight_dtype != sizes.dtype) return visit.template operator()<float, MixedProblem>();
  VisitFloating(sizes.dtype, [&]<typename T>() { visit.template operator()<T, GemmProblem<T>>(); });
}

void CopyState(const TensorView& from, const TensorView& to) {
  if (to.size() > 0) std::memcpy(to.data, from.data, to.bytes());
}

}  // namespace

size_t RecurrentSizes::PackedBytes(bool transposed) const {
  if (Widened(dtype) != DType::kFloat32 || steps < kFewestPackedSteps) return 0;
  // One long row is faster against the rows of the weight as they are, unless they need rounding.
  const bool rounds = is_narrow() && weight_dtype != dtype;
  if (batch == 1 && hidden >= 32 && !transposed && !rounds) return 0;
  const auto floats = is_narrow() || weight_dtype != dtype ? MixedPackedFloats : PackedFloats;
  return (transposed ? floats(hidden, width) : floats(width, hidden)) * sizeof(float);
}

// One step's products come last.
size_t RecurrentOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  if (inputs[kProjections].size() == 0) return 0;
  const RecurrentSizes sizes(inputs[kProjections], inputs[kWeight]);
  return sizes.PackedBytes(/*transposed=*/true) + sizes.ProductBytes();
}

size_t RecurrentGradientOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  if (inputs[kGates].size() == 0) return 0;
  return RecurrentSizes(inputs[kGates], inputs[kWeight]).PackedBytes(/*transposed=*/false);
}

void RecurrentOp::Run(const CpuCall& call) const {
  if (recurrence.has_lengths) RequireIndicesWithin(0, MostLength(call) + 1, *this, call, kLengths);
  CopyState(call.inputs[kFirstHidden], call.outputs[kLastHidden]);
  if (recurrence.cell == Cell::kLstm) CopyState(call.inputs[kFirstCell], call.outputs[kLastCell]);
  if (call.outputs[kGates].size() == 0) return;
  const RecurrentSizes sizes(call.inputs[kProjections], call.inputs[kWeight]);
  const size_t packed_bytes = sizes.PackedBytes(/*transposed=*/true);
  VisitCellTypes(sizes, [&]<typename Stored, typename Problem>() {
    using T = Computed<Stored>;
    T* products = reinterpret_cast<T*>(call.workspace.data() + packed_bytes);
    Problem product{.n = sizes.width,
                    .k = sizes.hidden,
                    .a = {call.outputs[kLastHidden].As<T>(), sizes.hidden, 1},
                    .b = {ElementsOf<Problem>(call.inputs[kWeight]), 1, sizes.hidden},
                    .c = products,
                    .c_row_stride = sizes.width};
    SetRounding(call, product);
    PackWeight(call, packed_bytes, product);
    ForEachRowGroup(call.parallel, sizes, packed_bytes > 0, [&](const RowGroup& rows) {
      for (int64_t step = 0; step < sizes.steps; ++step) {
        if (recurrence.Multiplies(step)) {
          rows.Multiply(product);
        } else {
          std::fill(products + rows.begin * sizes.width, products + rows.end * sizes.width, T{0});
        }
        rows.Take(CellStep<Stored>(*this, call, step, products));
      }
    });
  });
}

void RecurrentGradientOp::Run(const CpuCall& call) const {
  CopyState(call.inputs[kOfLastHidden], call.outputs[kOfFirstHidden]);
  if (recurrence.cell == Cell::kLstm) {
    CopyState(call.inputs[kOfLastCell], call.outputs[kOfFirstCell]);
  }
  if (call.outputs.size() > kOfStarts) CopyState(call.inputs[starts()], call.outputs[kOfStarts]);
  if (call.inputs[kGates].size() == 0) return;
  const RecurrentSizes sizes(call.inputs[kGates], call.inputs[kWeight]);
  const size_t packed_bytes = sizes.PackedBytes(/*transposed=*/false);
  VisitCellTypes(sizes, [&]<typename Stored, typename Problem>() {
    Problem product{.n = sizes.hidden,
                    .k = sizes.width,
                    .b = {ElementsOf<Problem>(call.inputs[kWeight]), sizes.hidden, 1},
                    .c = ElementsOf<Problem>(call.outputs[kOfFirstHidden]),
                    .c_row_stride = sizes.hidden,
                    .accumulate = true};
    SetRounding(call, product);
    PackWeight(call, packed_bytes, product);
    ForEachRowGroup(call.parallel, sizes, packed_bytes > 0, [&](const RowGroup& rows) {
      Problem of_step = product;
      for (int64_t step = sizes.steps - 1; step >= 0; --step) {
        const CellGradientStep<Stored> cells(*this, call, step);
        rows.Take(cells);
        of_step.a = {cells.of_products, sizes.width, 1};
        if (recurrence.Multiplies(step)) rows.Multiply(of_step);
      }
    });
  });
}

}  // namespace tally::internal
#endif
