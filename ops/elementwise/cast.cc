// The operators that return a copy.

#include "tally/ops/cast.h"

#include "tally/base/op_scope.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/invoke.h"

namespace tally {
namespace {

NDArray CopyAs(std::string_view op, const NDArray& x, DType dtype, const Name& name) {
  const internal::OpScope scope(op, name);
  return Apply(internal::CopyOp(dtype), name, x);
}

}  // namespace

NDArray Cast(const NDArray& x, DType dtype, const Name& name) {
  return CopyAs("cast", x, dtype, name);
}

NDArray NDArray::Clone(const Name& name) const { return CopyAs("clone", *this, dtype(), name); }

}  // namespace tally
