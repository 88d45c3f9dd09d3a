// CopyFrom and the compound assignments.

#include <utility>

#include "tally/imperative/autograd/tape.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"
#include "tally/ops/common/broadcast.h"
#include "tally/ops/elementwise/arithmetic_op.h"

namespace tally {
namespace internal {
namespace {

NDArray FitTo(const NDArray& target, NDArray source, std::string_view op, const Name& name) {
  {
    const OpScope scope(op, name);
    RequireSameType(Specs{SpecOf(target), SpecOf(source)});
    if (BroadcastShapes(target.shape(), source.shape()) != target.shape()) {
      Reject("shape ", source.shape(), " does not fit into ", target.name(), " ", target.shape());
    }
  }
  return BroadcastOperand(std::move(source), target.shape(), name);
}

// The tape follows a change through one array's history. Others in the same memory would keep
// theirs, and give wrong gradients.
void RequireRecordable(const NDArray& target) {
  if (SlotOf(target) != nullptr) {
    Reject(target.name(), " has a gradient attached, so it cannot be changed in place while ",
           "recording; use PauseRecording");
  }
  if (StateOf(target).buffer->label().role == Role::kParameter) {
    Reject(target.name(), " is a parameter, so it cannot be changed in place while recording, ",
           "even if it is frozen; use PauseRecording");
  }
  if (StateOf(target).HasOtherViews()) {
    Reject(target.name(), " is a view or has views, so it cannot be changed in place while ",
           "recording; compute a new array instead");
  }
}

void WriteInto(const NDArray& target, const Operator& op, Arrays inputs, const Name& name) {
  Invoke(op, std::move(inputs), name, {.targets = {&target, 1}});
}

// `target = op(operands...)`, where the first operand is `target`.
NDArray& Update(NDArray& target, const Operator& op, Arrays operands, const Name& name) {
  if (!IsRecorded(operands)) {
    WriteInto(target, op, std::move(operands), name);
    return target;
  }
  const OpScope scope(op.name(), name);
  RequireRecordable(target);
  for (NDArray& operand : operands) {
    // The node may save it, and it is about to be overwritten.
    if (StateOf(operand).buffer == StateOf(target).buffer) operand = operand.Clone();
  }
  WriteInto(target, op, std::move(operands), name);
  return target;
}

NDArray& Update(NDArray& target, const Operator& op, Operand other) {
  const Name name(LineOf(other));
  return Update(target, op, Pack(target, FitTo(target, Take(other), op.name(), name)), name);
}

}  // namespace
}  // namespace internal

void NDArray::CopyFrom(const NDArray& source, const Name& name) {
  using internal::CopyOp;
  const NDArray fitted = internal::FitTo(*this, source.To(device(), name), CopyOp::kName, name);
  const bool recorded = internal::IsRecorded({&fitted, 1});
  const bool loses_history = !recorded && internal::IsRecorded({this, 1});
  const internal::OpScope scope(CopyOp::kName, name);
  if (recorded || loses_history) internal::RequireRecordable(*this);
  internal::WriteInto(*this, CopyOp(dtype()), internal::Pack(fitted), name);
  if (loses_history) internal::SetLink(*this, {});
}

NDArray& NDArray::operator+=(Operand other) {
  return internal::Update(*this, internal::AddOp(), std::move(other));
}

NDArray& NDArray::operator-=(Operand other) {
  return internal::Update(*this, internal::SubtractOp(), std::move(other));
}

NDArray& NDArray::operator*=(Operand other) {
  return internal::Update(*this, internal::MultiplyOp(), std::move(other));
}

NDArray& NDArray::operator/=(Operand other) {
  return internal::Update(*this, internal::DivideOp(), std::move(other));
}

NDArray& NDArray::operator+=(internal::Number number) {
  return internal::Update(*this, internal::AddScalarOp({number.value}), {*this}, number.where);
}

NDArray& NDArray::operator-=(internal::Number number) {
  return internal::Update(*this, internal::SubtractScalarOp({number.value}), {*this}, number.where);
}

NDArray& NDArray::operator*=(internal::Number number) {
  return internal::Update(*this, internal::MultiplyScalarOp({number.value}), {*this}, number.where);
}

NDArray& NDArray::operator/=(internal::Number number) {
  return internal::Update(*this, internal::DivideScalarOp({number.value}), {*this}, number.where);
}

}  // namespace tally
