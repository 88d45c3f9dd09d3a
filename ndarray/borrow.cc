#include "tally/ndarray/borrow.h"

#include <cstdint>
#include <memory>

#include "tally/base/heap.h"
#include "tally/base/op_scope.h"
#include "tally/base/recycled.h"
#include "tally/ndarray/array_state.h"
#include "tally/ndarray/host_access.h"

namespace tally::internal {
namespace {

// A GPU's task is over once it has enqueued its kernels.
void AwaitDevice(DeviceState& device) noexcept {
  try {
    if (!device.runtime.scheduler.inherited()) device.backend->Synchronize();
  } catch (const std::exception&) {
    // A device that is lost runs nothing more, and its next call says so.
  }
}

}  // namespace

NDArray Borrowed(DeviceState& device, const TensorSpec& spec, Loan loan) {
  RejectWhileTracing("borrowing memory");
  if (loan.data == nullptr && spec.size() > 0 && !device.runtime.options.dry_run) {
    Reject("the address of ", spec.dtype, " ", spec.shape, " is null");
  }
  // Kernels ask for no more, since a view may start at any element.
  if (reinterpret_cast<uintptr_t>(loan.data) % SizeOf(spec.dtype) != 0) {
    Reject("the address ", loan.data, " is no multiple of ", SizeOf(spec.dtype), ", as ",
           spec.dtype, " needs; copy the values to memory that is aligned");
  }
  std::function<void()> release = [&device, own = std::move(loan.release)] {
    AwaitDevice(device);
    if (own) own();
  };
  auto terms = std::make_unique<Loan>(Loan{.data = loan.data, .read_only = loan.read_only});
  Loan& held = *terms;
  const Label& label = context.op->label();
  auto buffer = std::make_shared<Buffer>(
      std::shared_ptr<Pool>(device.runtime.shared_from_this(), &device.pool), spec.ExtentBytes(),
      label, std::move(terms));
  auto state = MakeRecycled<ArrayState>(device, std::move(buffer), 0, spec, label.name);
  state->CountAsView();
  held.release = std::move(release);  // Only now, when nothing can fail.
  return NDArray(std::move(state));
}

NDArray BorrowElements(const Device& device, const ElementSpan& values, bool read_only,
                       const Shape& shape, std::function<void()> release, const Name& name) {
  return WithHeapErrors([&] {
    const OpScope scope("borrowed", name, Role::kData);
    RequireCount(values.count, shape);
    return Borrowed(StateOf(device), TensorSpec::RowMajor(values.dtype, shape),
                    {const_cast<void*>(values.data), read_only, std::move(release)});
  });
}

}  // namespace tally::internal
