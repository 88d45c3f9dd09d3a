#include "tally/graph/run/cut_call.h"

#include <algorithm>
#include <numeric>

namespace tally::internal {
namespace {

// The longest part may exceed an equal share by one in this many.
constexpr int64_t kUnevenness = 8;

class Cutter {
 public:
  Cutter(const CutCall& whole, int parts, PartSpecs& kept)
      : whole_(whole), op_(*whole.call.op), parts_(parts), kept_(kept) {
    for (const PlacedOperand& operand : whole.call.operands) specs_.push_back(*operand.spec);
  }

  std::optional<CutCall> Cut() const {
    if (std::ranges::count(specs_, 0, &TensorSpec::size) > 0) return std::nullopt;
    for (const Split& split : op_.SplitsOf(inputs(), outputs())) {
      if (split.order != Split::Order::kAny) continue;
      if (std::optional<CutCall> cut = CutBy(split)) return cut;
    }
    return std::nullopt;
  }

 private:
  InputSpecs inputs() const { return InputSpecs(specs_).first(whole_.call.input_count); }
  InputSpecs outputs() const { return InputSpecs(specs_).subspan(whole_.call.input_count); }

  const TensorSpec* Keep(const TensorSpec& spec) const {
    const auto known = std::ranges::find_if(kept_, [&](const auto& one) { return *one == spec; });
    if (known != kept_.end()) return known->get();
    return kept_.emplace_back(std::make_unique<TensorSpec>(spec)).get();
  }

  // The number of units, or 0 if the parts would be too short or too uneven.
  int64_t UnitsOf(const Split& split, std::span<const int> axes) const {
    int64_t units = 0;
    int64_t length = 0;
    for (size_t i = 0; i < specs_.size(); ++i) {
      if (axes[i] == Split::kWhole) continue;
      units = std::gcd(units, specs_[i].shape[axes[i]]);
      if (length == 0) length = specs_[i].shape[axes[i]];
    }
    const bool suits = units >= parts_ && units / parts_ * (length / units) >= split.least_length &&
                       DivideUp(units, parts_) * parts_ <= units + units / kUnevenness;
    return suits ? units : 0;
  }

  std::optional<CutCall> CutBy(const Split& split) const {
    std::vector<int> axes = split.input_axes;
    axes.resize(inputs().size());
    axes.insert(axes.end(), split.output_axes.begin(), split.output_axes.end());
    CutCall cut = whole_;
    cut.parts = parts_;
    cut.units = UnitsOf(split, axes);
    if (cut.units == 0) return std::nullopt;
    cut.call.cost /= parts_;
    cut.call.workspace_bytes = cut.call.workspace_bytes / parts_ / kCpuAlignment * kCpuAlignment;

    const auto part_of = [&](int64_t begin, int64_t end) {
      return CallPart{split, inputs(), outputs(), begin, end, cut.units};
    };
    for (size_t i = 0; i < specs_.size(); ++i) {
      const TensorSpec& spec = specs_[i];
      const size_t unit =
          axes[i] == Split::kWhole ? 0 : spec.shape[axes[i]] / cut.units * spec.strides[axes[i]];
      cut.cuts.push_back({{Keep(part_of(0, cut.units / parts_).Of(spec, axes[i])),
                           Keep(part_of(0, DivideUp(cut.units, parts_)).Of(spec, axes[i]))},
                          unit * SizeOf(spec.dtype)});
    }
    if (MemoryUse(cut, 0).Conflicts(MemoryUse(cut, 1))) return std::nullopt;

    for (int part = 0; part < parts_; ++part) {
      std::shared_ptr<const Operator> op =
          op_.ForPart(part_of(cut.Begin(part), cut.Begin(part + 1)));
      if (!Takes(op ? *op : op_, cut, part)) return std::nullopt;
      if (!op) continue;
      const bool repeats = part > 0 && cut.IsLong(part) == cut.IsLong(part - 1) &&
                           op->attributes() == cut.part_ops.back()->attributes();
      cut.part_ops.push_back(repeats ? cut.part_ops.back() : op);
    }
    return cut;
  }

  // Whether `op` can run on a part where it lies, and in its share of the workspace.
  static bool Takes(const Operator& op, const CutCall& cut, int part) {
    Specs inputs;
    for (size_t i = 0; i < cut.call.input_count; ++i) {
      inputs.push_back(*cut.OperandOf(i, part).spec);
      if (!op.AcceptsLayout(static_cast<int>(i), inputs.back())) return false;
    }
    return op.CpuWorkspaceBytes(inputs) <= cut.call.workspace_bytes;
  }

  const CutCall& whole_;
  const Operator& op_;
  const int parts_;
  PartSpecs& kept_;
  Specs specs_;
};

}  // namespace

std::optional<CutCall> CutInParts(const CutCall& whole, int parts, PartSpecs& specs) {
  return Cutter(whole, parts, specs).Cut();
}

MemoryUse::MemoryUse(const CutCall& cut, int part) {
  const PlacedCall& call = cut.call;
  ranges_.reserve(call.operands.size() + 1);
  for (size_t i = 0; i < call.operands.size(); ++i) {
    const auto [spec, buffer, offset] = cut.OperandOf(i, part);
    ranges_.push_back({buffer, i >= call.input_count, offset, offset + spec->ExtentBytes()});
  }
  if (call.workspace_bytes > 0) {
    const size_t begin = cut.WorkspaceOffset(part);
    ranges_.push_back({call.workspace_buffer, true, begin, begin + call.workspace_bytes});
  }
}

bool MemoryUse::Conflicts(const MemoryUse& other) const {
  return std::ranges::any_of(ranges_, [&](const Range& a) {
    return std::ranges::any_of(other.ranges_, [&](const Range& b) {
      return a.buffer == b.buffer && (a.written || b.written) && a.begin < b.end && b.begin < a.end;
    });
  });
}

}  // namespace tally::internal
