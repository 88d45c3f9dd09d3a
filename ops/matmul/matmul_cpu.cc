#include <algorithm>

#include "tally/backend/cpu/cpu_call.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/common/products_cpu.h"
#include "tally/ops/matmul/matmul_op.h"

namespace tally::internal {
namespace {

// A task takes enough matrices of a batch to make this many multiply-adds.
constexpr int64_t kTaskCost = int64_t{1} << 19;

// The matrix at a row-major position among the leading axes.
template <typename Problem>
decltype(Problem::a) MatrixAt(const TensorView& view, int64_t index) {
  const int rank = view.shape.rank();
  auto data = ElementsOf<Problem>(view);
  for (int axis = rank - 3; axis >= 0; --axis) {
    data += index % view.shape[axis] * view.strides[axis];
    index /= view.shape[axis];
  }
  return {data, view.strides[rank - 2], view.strides[rank - 1]};
}

// The same product, with its terms in the opposite order.
template <typename Problem>
Problem Reversed(Problem p) {
  if (p.k == 0) return p;
  p.a = {p.a.data + (p.k - 1) * p.a.column_stride, p.a.row_stride, -p.a.column_stride};
  p.b = {p.b.data + (p.k - 1) * p.b.row_stride, -p.b.row_stride, p.b.column_stride};
  return p;
}

// `first` is the offset of the product in the output.
template <typename Problem>
void MultiplyAndFinish(Problem problem, const CpuCall& call, const Epilogue& epilogue,
                       int64_t first = 0) {
  const auto apply = [&, n = problem.n](int64_t row, int64_t rows, int64_t column,
                                        int64_t columns) {
    epilogue.Apply({first + row * n + column, columns, rows, n});
  };
  const GemmFinish finish = apply;
  if (!epilogue.empty()) problem.finish = &finish;
  SetRounding(call, problem);
  Gemm(problem, call.parallel);
}

}  // namespace

void MatMulOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  const TensorView& a = call.inputs[0];
  const TensorView& b = call.inputs[1];
  const TensorView& c = call.outputs[0];
  if (c.size() == 0) return;
  const bool accumulate = StartFromSum(call, kSum);
  const int64_t m = c.shape[-2];
  const int64_t n = c.shape[-1];
  const int64_t k = a.shape[-1];
  const int64_t grain = std::max<int64_t>(kTaskCost / (m * n * (k + 1)), 1);
  VisitProblem(call, [&]<typename Problem>() {
    call.parallel.ForRanges(c.size() / (m * n), grain, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        const Problem problem{.m = m,
                              .n = n,
                              .k = k,
                              .a = MatrixAt<Problem>(a, i),
                              .b = MatrixAt<Problem>(b, i),
                              .c = ElementsOf<Problem>(c) + i * m * n,
                              .c_row_stride = n,
                              .accumulate = accumulate,
                              .in_order = in_order};
        MultiplyAndFinish(descending ? Reversed(problem) : problem, call, epilogue, i * m * n);
      }
    });
  });
}

void DenseOp::Run(const CpuCall& call, const Epilogue& epilogue) const {
  const TensorView& x = call.inputs[0];
  const TensorView& weight = call.inputs[1];
  const TensorView& y = call.outputs[0];
  VisitProblem(call, [&]<typename Problem>() {
    Problem problem{.m = y.shape[0],
                    .n = y.shape[1],
                    .k = x.shape[1],
                    .a = {ElementsOf<Problem>(x), x.strides[0], x.strides[1]},
                    .b = {ElementsOf<Problem>(weight), weight.strides[1], weight.strides[0]},
                    .c = ElementsOf<Problem>(y),
                    .c_row_stride = y.shape[1]};
    if (has_bias) problem.bias = ElementsOf<Problem>(call.inputs[kBias]);
    MultiplyAndFinish(problem, call, epilogue);
  });
}

}  // namespace tally::internal
