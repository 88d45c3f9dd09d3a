// The rows of a batch are independent, so each task takes some of them through all the steps, and
// waits for no other. Where there are too few rows for that, the threads share each step's product.

#include <algorithm>
#include <concepts>
#include <cstring>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/backend/cpu/gemm/gemm.h"
#include "tally/ops/common/indices_cpu.h"
#include "tally/ops/recurrent/recurrent_cells.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/ops/recurrent/recurrent_cpu.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/simd/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace {

struct FloatLanes {
  using Value = FloatVec;

  FloatVec Load(const float* from) const { return HWY_NAMESPACE::Load(from, count); }
  void Store(FloatVec value, float* to) const { HWY_NAMESPACE::Store(value, to, count); }
  static FloatVec Sigmoid(FloatVec x) {
    const FloatVec decay = Decay(-Abs(x));
    return Select(x < FloatVec(0), decay, FloatVec(1)) / (FloatVec(1) + decay);
  }
  static FloatVec Tanh(FloatVec x) { return HWY_NAMESPACE::Tanh(x); }

  int64_t count;
};

template <typename Body>
HWY_INLINE void ForEachUnit(int64_t size, const Body& body) {
  ForEachVector(size, [&](int64_t unit, int64_t count) HWY_ATTR { body(FloatLanes{count}, unit); });
}

}  // namespace

// These take the step by value, so that the compiler need not read it again after each store.
HWY_FLATTEN void StepCells(const CellStep<float> step, int64_t begin, int64_t end) {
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

HWY_FLATTEN void StepCellGradients(const CellGradientStep<float> step, int64_t begin, int64_t end) {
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

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {
namespace {

HWY_EXPORT(StepCells);
HWY_EXPORT(StepCellGradients);

void StepRows(const CellStep<float>& step, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(StepCells)(step, begin, end);
}

void StepRows(const CellGradientStep<float>& step, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(StepCellGradients)(step, begin, end);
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
  template <typename T>
  void Multiply(GemmProblem<T> product) const {
    product.m = end - begin;
    product.a.data += begin * product.a.row_stride;
    product.c += begin * product.c_row_stride;
    if (shared == nullptr) return Gemm(product);
    Gemm(product, *shared);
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
template <typename T>
void PackWeight(const CpuCall& call, size_t bytes, GemmProblem<T>& product) {
  if constexpr (std::same_as<T, float>) {
    if (bytes == 0) return;
    auto* packed = reinterpret_cast<float*>(call.workspace.data());
    PackFactor(product.b, product.k, product.n, packed, call.parallel);
    product.packed_b = packed;
  }
}

void CopyState(const TensorView& from, const TensorView& to) {
  if (to.size() > 0) std::memcpy(to.data, from.data, to.bytes());
}

}  // namespace

size_t RecurrentSizes::PackedBytes(bool transposed) const {
  if (dtype != DType::kFloat32 || steps < kFewestPackedSteps) return 0;
  // One long row is faster against the rows of the weight as they are.
  if (batch == 1 && hidden >= 32 && !transposed) return 0;
  return (transposed ? PackedFloats(hidden, width) : PackedFloats(width, hidden)) * sizeof(float);
}

// One step's products come last.
size_t RecurrentOp::CpuWorkspaceBytes(InputSpecs inputs) const {
  if (inputs[kProjections].size() == 0) return 0;
  const RecurrentSizes sizes(inputs[kProjections], inputs[kWeight]);
  return sizes.PackedBytes(/*transposed=*/true) + sizes.batch * sizes.width * SizeOf(sizes.dtype);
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
  VisitFloating(sizes.dtype, [&]<typename T>() {
    T* products = reinterpret_cast<T*>(call.workspace.data() + packed_bytes);
    GemmProblem<T> product{.n = sizes.width,
                           .k = sizes.hidden,
                           .a = {call.outputs[kLastHidden].As<T>(), sizes.hidden, 1},
                           .b = {call.inputs[kWeight].As<T>(), 1, sizes.hidden},
                           .c = products,
                           .c_row_stride = sizes.width};
    PackWeight(call, packed_bytes, product);
    ForEachRowGroup(call.parallel, sizes, packed_bytes > 0, [&](const RowGroup& rows) {
      for (int64_t step = 0; step < sizes.steps; ++step) {
        if (recurrence.Multiplies(step)) {
          rows.Multiply(product);
        } else {
          std::fill(products + rows.begin * sizes.width, products + rows.end * sizes.width, T{0});
        }
        rows.Take(CellStep<T>(*this, call, step, products));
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
  VisitFloating(sizes.dtype, [&]<typename T>() {
    GemmProblem<T> product{.n = sizes.hidden,
                           .k = sizes.width,
                           .b = {call.inputs[kWeight].As<T>(), sizes.hidden, 1},
                           .c = call.outputs[kOfFirstHidden].As<T>(),
                           .c_row_stride = sizes.hidden,
                           .accumulate = true};
    PackWeight(call, packed_bytes, product);
    ForEachRowGroup(call.parallel, sizes, packed_bytes > 0, [&](const RowGroup& rows) {
      GemmProblem<T> of_step = product;
      for (int64_t step = sizes.steps - 1; step >= 0; --step) {
        const CellGradientStep<T> cells(*this, call, step);
        rows.Take(cells);
        of_step.a = {cells.of_products, sizes.width, 1};
        if (recurrence.Multiplies(step)) rows.Multiply(of_step);
      }
    });
  });
}

}  // namespace tally::internal
#endif
