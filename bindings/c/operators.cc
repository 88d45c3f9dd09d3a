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

}  // namespace

extern "C" {

TallyStatus TallyUnary(TallyUnaryOp op, TallyArray x, TallyArray* result) {
  return ApiCreate(result, [&] { return ApplyUnary(op, *Lookup<NDArray>(x)); });
}

TallyStatus TallyBinary(TallyBinaryOp op, TallyArray a, TallyArray b, TallyArray* result) {
  return ApiCreate(result,
                   [&] { return ApplyBinary(op, *Lookup<NDArray>(a), *Lookup<NDArray>(b)); });
}

TallyStatus TallyBinaryWithNumber(TallyBinaryOp op, TallyArray a, double b, TallyArray* result) {
  return ApiCreate(result, [&] { return ApplyArithmetic(op, *Lookup<NDArray>(a), b); });
}

TallyStatus TallyAttachGrad(TallyArray array) {
  return ApiCall([&] { Lookup<NDArray>(array)->AttachGrad(); });
}

TallyStatus TallyBackward(TallyArray loss) {
  return ApiCall([&] { Lookup<NDArray>(loss)->Backward(); });
}

TallyStatus TallyGrad(TallyArray array, TallyArray* result) {
  return ApiCreate(result, [&] { return Lookup<NDArray>(array)->grad(); });
}

}  // extern "C"
}  // namespace tally::internal
