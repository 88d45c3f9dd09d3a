#include "tally/imperative/invoke.h"
#include "tally/ops/common/shape_rules.h"
#include "tally/ops/common/splits.h"
#include "tally/ops/random.h"
#include "tally/ops/random/multinomial_op.h"
#include "tally/ops/random/random_op.h"

namespace tally {
namespace internal {

Specs MultinomialOp::Infer(InputSpecs inputs) const {
  const Shape& shape = inputs[0].shape;
  RequireFloating(inputs[0], "the input");
  if (shape[-1] == 0) Reject("the weights are ", shape, ", but a row must have at least one");
  if (count < 1) Reject("the count is ", count, ", but must be at least 1");
  if (!replaces && count > shape[-1]) {
    Reject("the count is ", count, ", but a row of weights ", shape, " has only ", shape[-1],
           "; draw fewer, or use Replacement::kWith");
  }
  return {TensorSpec::RowMajor(DType::kInt64, ReplaceAxis(shape, -1, {count}))};
}

Splits MultinomialOp::SplitsOf(InputSpecs inputs, InputSpecs outputs) const {
  return SplitsOfRows(inputs, outputs, 1, inputs[0].shape.rank() - 1);
}

std::shared_ptr<const Operator> MultinomialOp::ForPart(const CallPart& part) const {
  auto op = std::make_shared<MultinomialOp>(*this);
  op->offset += part.Offset(part.outputs[0].size());
  return op;
}

void MultinomialOp::RejectIndex(const KernelArgs& /*args*/, int64_t position,
                                int64_t /*index*/) const {
  const int64_t row = (offset + position) / count;
  if (const int64_t drawn = position % count; drawn > 0) {
    Reject("row ", row, " has only ", drawn, " weights above zero, but the count is ", count,
           "; draw fewer, or use Replacement::kWith");
  }
  Reject("the weights of row ", row,
         " must have a finite sum above zero, and none may be negative");
}

}  // namespace internal

NDArray Multinomial(const NDArray& weights, int64_t count, Replacement replacement,
                    const Name& name) {
  const internal::MultinomialOp op(count, replacement == Replacement::kWith);
  const internal::OpScope scope(op.name(), name);
  op.Infer({&internal::SpecOf(weights), 1});  // A call that is refused must draw no key.
  const internal::InvokeOptions options{.device = internal::StateOf(weights).device};
  return Apply(op, name, weights, Invoke(internal::RandomKeyOp(), {}, name, options).front());
}

}  // namespace tally
