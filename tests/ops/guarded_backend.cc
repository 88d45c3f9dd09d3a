#include "tests/ops/guarded_backend.h"

#include <algorithm>
#include <cstring>
#include <list>
#include <vector>

#include "tally/base/message.h"
#include "tests/ops/reference.h"

namespace tally::testing {
namespace {

using internal::Backend;
using internal::TensorView;

constexpr size_t kGuardBytes = 256;

// All ones is NaN, so reading it spoils the result. An output's guards differ from that, because a
// kernel that overruns both would copy the NaN unchanged.
constexpr int kPoison = 0xff;
constexpr int kOutputGuard = 0x5a;

// An optimizer's step reads what it writes, and SetRows keeps the rows that it is not given.
bool ReadsItsOutputs(std::string_view kernel) {
  return kernel.ends_with("_update") || kernel == "set_rows";
}

struct Operand {
  std::byte* begin() const { return view->As<std::byte>(); }
  std::byte* end() const { return begin() + view->ExtentBytes(); }

  TensorView* view;
  bool written;
};

// Visits the bytes of the elements, and not those of the gaps.
void ForEachSpan(const TensorView& view, absl::FunctionRef<void(size_t at, size_t bytes)> visit) {
  if (view.IsDense()) return visit(0, view.bytes());
  const size_t bytes = internal::SizeOf(view.dtype);
  ForEachIndex(view.shape, [&](const Index& index) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * view.strides[axis];
    visit(offset * bytes, bytes);
  });
}

// Operands that overlap, moved together so that they still do.
class Region {
 public:
  Region(Backend& backend, std::vector<Operand> operands, size_t bytes, bool poison)
      : backend_(backend),
        operands_(std::move(operands)),
        home_(operands_.front().begin()),
        margin_(kGuardBytes + reinterpret_cast<uintptr_t>(home_) % backend.alignment()),
        image_((margin_ + bytes + 2 * kGuardBytes) / kGuardBytes * kGuardBytes, '\0'),
        copy_(static_cast<std::byte*>(backend.Allocate(image_.size()))) {
    const bool written = std::ranges::any_of(operands_, &Operand::written);
    const bool read = !std::ranges::all_of(operands_, &Operand::written);
    std::memset(image_.data(), written ? kOutputGuard : kPoison, image_.size());
    backend.Download(&image_[margin_], home_, bytes);
    for (Operand& operand : operands_) {
      operand.view->data = copy_ + margin_ + (operand.begin() - home_);
    }
    if (poison && !read) {
      ForEachOutputSpan([&](size_t at, size_t size) { std::memset(&image_[at], kPoison, size); });
    }
    backend.Upload(copy_, image_.data(), image_.size());
  }
  ~Region() { backend_.Free(copy_, image_.size()); }
  Region(const Region&) = delete;
  Region& operator=(const Region&) = delete;

  // Moves the outputs back. Returns whether nothing else has changed.
  bool Finish() {
    std::string after(image_.size(), '\0');
    backend_.Download(after.data(), copy_, after.size());
    ForEachOutputSpan([&](size_t at, size_t size) {
      std::memcpy(&image_[at], &after[at], size);
      backend_.Upload(home_ + (at - margin_), &after[at], size);
    });
    return after == image_;
  }

 private:
  void ForEachOutputSpan(absl::FunctionRef<void(size_t at, size_t bytes)> visit) const {
    for (const Operand& operand : operands_) {
      if (!operand.written) continue;
      const size_t first = operand.begin() - copy_;
      ForEachSpan(*operand.view, [&](size_t at, size_t size) { visit(first + at, size); });
    }
  }

  Backend& backend_;
  std::vector<Operand> operands_;
  std::byte* home_;
  size_t margin_;
  std::string image_;  // What the copy should hold.
  std::byte* copy_;
};

std::list<Region> Relocate(Backend& backend, std::vector<Operand> operands, bool poison) {
  std::ranges::sort(operands, {}, &Operand::begin);
  std::list<Region> regions;
  for (auto first = operands.begin(); first != operands.end();) {
    std::byte* end = first->end();
    auto last = first + 1;
    for (; last != operands.end() && last->begin() < end; ++last) end = std::max(end, last->end());
    regions.emplace_back(backend, std::vector(first, last), end - first->begin(), poison);
    first = last;
  }
  return regions;
}

}  // namespace

void GuardedBackend::Launch(const internal::Kernel& kernel, const internal::KernelArgs& args) {
  {
    const std::scoped_lock lock(mutex_);
    launched_.emplace(kernel.name());
  }
  std::vector<TensorView> inputs(args.inputs.begin(), args.inputs.end());
  std::vector<TensorView> outputs(args.outputs.begin(), args.outputs.end());
  TensorView workspace{TensorView::RowMajor(DType::kUInt8, {std::ssize(args.workspace)}),
                       args.workspace.data()};
  std::vector<Operand> operands = {{&workspace, true}};
  for (TensorView& view : inputs) operands.push_back({&view, false});
  for (TensorView& view : outputs) operands.push_back({&view, true});
  std::list<Region> regions = Relocate(*inner_, operands, !ReadsItsOutputs(kernel.name()));

  inner_->Launch(kernel, {.inputs = inputs,
                          .outputs = outputs,
                          .workspace = {workspace.As<std::byte>(), args.workspace.size()},
                          .step = args.step,
                          .label = args.label});
  for (Region& region : regions) {
    if (!region.Finish()) internal::Reject<Error>(kernel.name(), " wrote outside its outputs");
  }
}

std::set<std::string> GuardedBackend::launched() const {
  const std::scoped_lock lock(mutex_);
  return launched_;
}

}  // namespace tally::testing
