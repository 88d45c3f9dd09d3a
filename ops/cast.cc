// The operators that return a copy.

#include "tally/ops/cast.h"

#include "tally/imperative/basic_ops.h"
#include "tally/imperative/invoke.h"

namespace tally {
namespace {

NDArray CopyAs(std::string_view op, const NDArray& x, DType dtype, const Name& name) {
  const internal::LabelGuard guard(internal::LabelFor(op, name));
  return Apply(internal::CopyOp(dtype), name, x);
}

}  // namespace

NDArray Cast(const NDArray& x, DType dtype, const Name& name) {
  return CopyAs("cast", x, dtype, name);
}

NDArray NDArray::Clone(const Name& name) const { return CopyAs("clone", *this, dtype(), name); }

NDArray NDArray::To(const Device& device, const Name& name) const {
  if (device == this->device()) return *this;
  internal::Reject(internal::LabelFor("to", name).Describe("to"), ": ", this->name(),
                   " and device ", device, " belong to different Runtimes");
}

}  // namespace tally
