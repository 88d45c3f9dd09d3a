#include "tally/imperative/mixed/widening.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

namespace tally::internal {
namespace {

// In the workspace, the copies of a part should fit the threads' caches. A very large call has
// larger parts, so that each still has work for many threads.
constexpr size_t kWidenedPartBytes = size_t{1} << 20;
constexpr int64_t kMostWidenedParts = 32;

bool NeedsCopy(std::span<const int> rounded, int input, const TensorSpec& spec) {
  return spec.dtype == DType::kBFloat16 || std::ranges::count(rounded, input) > 0;
}

// It has no gaps, but is broadcast as `spec` is.
TensorSpec Float32CopyOf(const TensorSpec& spec) {
  if (spec.IsRowMajor()) return TensorSpec::RowMajor(DType::kFloat32, spec.shape);
  TensorSpec copy{DType::kFloat32, spec.shape, WithoutRepeats({spec}).Compacted().strides};
  for (int axis = 0; axis < spec.shape.rank(); ++axis) {
    if (spec.strides[axis] == 0 && spec.shape[axis] > 1) copy.strides[axis] = 0;
  }
  return copy;
}

}  // namespace

TensorView WithoutRepeats(TensorView view) {
  std::array<int64_t, Shape::kMaxRank> sizes{};
  for (int axis = 0; axis < view.shape.rank(); ++axis) {
    sizes[axis] =
        view.strides[axis] == 0 ? std::min<int64_t>(view.shape[axis], 1) : view.shape[axis];
  }
  view.shape = Shape(std::span(sizes).first(view.shape.rank()));
  return view;
}

Specs Widening::CopiesOf(std::span<const int> rounded, InputSpecs inputs) {
  Specs copies(inputs.begin(), inputs.end());
  for (int i = 0; i < std::ssize(inputs); ++i) {
    if (NeedsCopy(rounded, i, inputs[i])) copies[i] = Float32CopyOf(inputs[i]);
  }
  return copies;
}

Widening::Widening(const Operator& op, std::span<const int> rounded, InputSpecs inputs,
                   InputSpecs outputs, bool may_cut)
    : op_(op), input_count_(inputs.size()) {
  for (int i = 0; i < std::ssize(inputs); ++i) {
    operands_.push_back({inputs[i], NeedsCopy(rounded, i, inputs[i])});
  }
  for (const TensorSpec& spec : outputs) {
    operands_.push_back({spec, spec.dtype == DType::kBFloat16});
  }
  copy_bytes_ = PlaceCopies();
  if (may_cut && copy_bytes_ > kStackBytes) Cut();
}

// Parts have one of two lengths.
Widening::Widening(const Operator& op, std::span<const int> rounded, InputSpecs inputs,
                   InputSpecs outputs, const Target& target)
    : Widening(op, rounded, inputs, outputs, /*may_cut=*/!target.is_gpu) {
  kernel_bytes_ = KernelBytes(units_ / parts_, target);
  if (units_ % parts_ != 0) {
    kernel_bytes_ = std::max(kernel_bytes_, KernelBytes(units_ / parts_ + 1, target));
  }
  if (two_calls_) {
    kernel_bytes_ = std::max(kernel_bytes_,
                             two_calls_->rest->WorkspaceBytes({&operands_.back().spec, 1}, target));
  }
}

Widening Widening::Of(const Operator& op, std::span<const int> rounded, const KernelArgs& args,
                      bool on_gpu) {
  return {op, rounded, Specs(args.inputs.begin(), args.inputs.end()),
          Specs(args.outputs.begin(), args.outputs.end()), /*may_cut=*/!on_gpu};
}

void Widening::Cut() {
  Specs specs;
  for (const Operand& operand : operands_) specs.push_back(SeenSpec(operand, 1));
  const InputSpecs inputs = InputSpecs(specs).first(input_count_);
  Splits splits = op_.SplitsOf(inputs, InputSpecs(specs).subspan(input_count_));
  if (splits.empty() && !operands_.back().is_copied) {
    two_calls_ = op_.AsTwoCalls(inputs);
    if (!two_calls_) return;
    const Specs rows = two_calls_->rows->Infer(inputs);
    operands_.back() = {rows.front()};
    splits = two_calls_->rows->SplitsOf(inputs, rows);
  }
  CutBy(splits, /*on_stack=*/true);
  if (!on_stack_) CutBy(splits, /*on_stack=*/false);
}

// Takes the way to cut that needs the least memory. A part may exceed its aim by up to a unit.
void Widening::CutBy(const Splits& splits, bool on_stack) {
  for (const Split& split : splits) {
    Widening cut = *this;
    const bool works = on_stack ? cut.TryCut(split, kStackBytes / 2, INT64_MAX) && cut.FitsStack()
                                : cut.TryCut(split, kWidenedPartBytes, kMostWidenedParts);
    if (!works || cut.copy_bytes_ >= copy_bytes_) continue;
    on_stack_ = on_stack;
    operands_ = std::move(cut.operands_);
    split_ = split;
    units_ = cut.units_;
    parts_ = cut.parts_;
    copy_bytes_ = cut.copy_bytes_;
  }
}

bool Widening::TryCut(const Split& split, size_t part_bytes, int64_t most_parts) {
  if (!split.carries.empty()) return false;
  split_ = split;
  units_ = 0;
  int64_t first_length = 0;
  size_t cut_bytes = 0;
  for (size_t i = 0; i < operands_.size(); ++i) {
    Operand& operand = operands_[i];
    operand.axis = i < input_count_ ? split.input_axes[i] : split.output_axes[i - input_count_];
    if (operand.axis == Split::kWhole) continue;
    if (first_length == 0) first_length = operand.spec.shape[operand.axis];
    units_ = std::gcd(units_, operand.spec.shape[operand.axis]);
    if (operand.is_copied) cut_bytes += Float32CopyOf(operand.spec).ExtentBytes();
  }
  if (first_length == 0) return false;
  parts_ = std::min({DivideUp(cut_bytes, part_bytes), most_parts,
                     units_ / DivideUp(split.least_length, first_length / units_)});
  if (parts_ < 2) return false;
  const int64_t longest = DivideUp(units_, parts_);
  for (int i = 0; i < std::ssize(operands_); ++i) {
    // Where the outputs' parts are dense, a copy lies as the operands that are not copied do.
    const bool fits = std::cmp_less(i, input_count_)
                          ? kernel().AcceptsLayout(i, SeenSpec(operands_[i], longest))
                          : SpecOfPart(operands_[i], longest).IsDense();
    if (!fits) return false;
  }
  copy_bytes_ = PlaceCopies();
  return true;
}

// Parts with gaps would waste cache lines, and each makes its own copy of what is not cut. A user's
// kernel is never called by two threads for one call.
bool Widening::FitsStack() const {
  if (split_->order != Split::Order::kAny || op_.traits().has_side_effects) return false;
  size_t whole_bytes = 0;
  for (const Operand& operand : operands_) {
    if (!operand.is_copied) continue;
    if (operand.axis == Split::kWhole) whole_bytes += operand.spec.bytes();
    if (!SpecOfPart(operand, units_ / parts_).IsDense()) return false;
  }
  return copy_bytes_ <= kStackBytes && whole_bytes <= kStackBytes / 16 &&
         KernelBytes(units_ / parts_, Target()) == 0 &&
         KernelBytes(DivideUp(units_, parts_), Target()) == 0;
}

size_t Widening::PlaceCopies() {
  size_t bytes = 0;
  for (Operand& operand : operands_) {
    operand.offset = bytes;
    if (!operand.is_copied) continue;
    bytes += AlignUp(SeenSpec(operand, DivideUp(units_, parts_)).ExtentBytes(), kGpuAlignment);
  }
  return bytes;
}

size_t Widening::CopiesOffset() const {
  return two_calls_ ? AlignUp(operands_.back().spec.bytes(), kGpuAlignment) : 0;
}

TensorSpec Widening::SpecOfPart(const Operand& operand, int64_t units) const {
  return CallPart{Split(), {}, {}, 0, units, units_}.Of(operand.spec, operand.axis);
}

TensorSpec Widening::SeenSpec(const Operand& operand, int64_t units) const {
  const TensorSpec spec = SpecOfPart(operand, units);
  return operand.is_copied ? Float32CopyOf(spec) : spec;
}

std::shared_ptr<const Operator> Widening::FormFor(int64_t begin, int64_t end) const {
  if (!split_) return nullptr;
  Specs whole;
  for (const Operand& operand : operands_) whole.push_back(SeenSpec(operand, units_));
  const InputSpecs specs = whole;
  return kernel().ForPart(
      {*split_, specs.first(input_count_), specs.subspan(input_count_), begin, end, units_});
}

size_t Widening::KernelBytes(int64_t units, const Target& target) const {
  Specs inputs;
  for (size_t i = 0; i < input_count_; ++i) inputs.push_back(SeenSpec(operands_[i], units));
  const std::shared_ptr<const Operator> own_form = FormFor(0, units);
  return (own_form ? *own_form : kernel()).WorkspaceBytes(inputs, target);
}

Widening::Views Widening::ViewsOf(const KernelArgs& args, int64_t part, std::byte* copies) const {
  if (split_ && split_->order == Split::Order::kDescending) part = parts_ - 1 - part;
  const int64_t begin = units_ * part / parts_;
  const int64_t end = units_ * (part + 1) / parts_;
  Views views{.own_form = FormFor(begin, end)};
  for (size_t i = 0; i < operands_.size(); ++i) {
    const Operand& operand = operands_[i];
    const TensorSpec& spec = operand.spec;
    std::byte* const copy = copies + operand.offset;
    std::byte* data = i < input_count_ ? args.inputs[i].As<std::byte>()
                      : two_calls_     ? args.workspace.data()
                                       : args.outputs[i - input_count_].As<std::byte>();
    if (operand.axis != Split::kWhole) {
      data += spec.shape[operand.axis] / units_ * begin * spec.strides[operand.axis] *
              SizeOf(spec.dtype);
    }
    views.given.push_back({SpecOfPart(operand, end - begin), data});
    views.seen.push_back({SeenSpec(operand, end - begin), operand.is_copied ? copy : data});
  }
  return views;
}

}  // namespace tally::internal
