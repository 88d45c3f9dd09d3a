// Operators and gradients.

#include "bindings/c/boundary.h"
#include "tally/ops/activation.h"
#include "tally/ops/arithmetic.h"
#include "tally/ops/loss.h"
#include "tally/ops/matmul.h"
#include "tally/ops/reduce.h"

namespace tally::internal {
namespace {

NDArray ApplyUnary(TallyUnaryOp op, const NDArray& x) {
  switch (op) {
    case kTallyRelu:
      return Relu(x);
    case kTallyTanh:
      return Tanh(x);
    case kTallySigmoid:
      return Sigmoid(x);
    case kTallySum:
      return Sum(x);
    case kTallyMean:
      return Mean(x);
    case kTallyDetach:
      return x.Detach();
    default:
      Reject(op, " is not a TallyUnaryOp");
  }
}

// `b` is an array or a number.
NDArray ApplyArithmetic(TallyBinaryOp op, const NDArray& a, const auto& b) {
  switch (op) {
    case kTallyAdd:
      return a + b;
    case kTallySubtract:
      return a - b;
    case kTallyMultiply:
      return a * b;
    case kTallyDivide:
      return a / b;
    default:
      Reject(op, " is not a TallyBinaryOp for these operands");
  }
}

NDArray ApplyBinary(TallyBinaryOp op, const NDArray& a, const NDArray& b) {
  switch (op) {
    case kTallyMatMul:
      return MatMul(a, b);
    case kTallyCrossEntropy:
      return CrossEntropy(a, b);
    case kTallyMeanSquaredError:
      return MeanSquaredError(a, b);
    default:
      return ApplyArithmetic(op, a, b);
  }
}

// Gives a handle to what `apply` makes of the array `operand`.
TallyStatus ApiOperator(TallyArray operand, TallyArray* result,
                        absl::FunctionRef<NDArray(const NDArray&)> apply) {
  return ApiCreate(result, [&] {
    const auto array = Lookup<NDArray>(operand);
    const OperatorTurn turn(*array);
    return apply(*array);
  });
}

}  // namespace

extern "C" {

TallyStatus TallyUnary(TallyUnaryOp op, TallyArray x, TallyArray* result) {
  return ApiOperator(x, result, [&](const NDArray& array) { return ApplyUnary(op, array); });
}

TallyStatus TallyBinary(TallyBinaryOp op, TallyArray a, TallyArray b, TallyArray* result) {
  return ApiOperator(
      a, result, [&](const NDArray& first) { return ApplyBinary(op, first, *Lookup<NDArray>(b)); });
}

TallyStatus TallyBinaryWithNumber(TallyBinaryOp op, TallyArray a, double b, TallyArray* result) {
  return ApiOperator(a, result,
                     [&](const NDArray& first) { return ApplyArithmetic(op, first, b); });
}

TallyStatus TallyAttachGrad(TallyArray array) {
  return ApiCall([&] {
    const auto leaf = Lookup<NDArray>(array);
    const auto tape = LockTape(*leaf);
    leaf->AttachGrad();
  });
}

TallyStatus TallyBackward(TallyArray loss) {
  return ApiCall([&] {
    const auto head = Lookup<NDArray>(loss);
    const auto tape = LockTape(*head);
    head->Backward();
  });
}

TallyStatus TallyGrad(TallyArray array, TallyArray* result) {
  return ApiCreate(result, [&] {
    const auto leaf = Lookup<NDArray>(array);
    const auto tape = LockTape(*leaf);
    return leaf->grad();
  });
}

}  // extern "C"
}  // namespace tally::internal
