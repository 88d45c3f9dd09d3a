// A stage's calls at their planned addresses, and how one is cut for several threads.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "tally/imperative/operator.h"

namespace tally::internal {

// An operand of a stage's call.
struct PlacedOperand {
  const TensorSpec* spec;
  uint32_t buffer;  // Among the stage's addresses.
  size_t offset;
};

// A call of a stage. It refers to what the program keeps.
struct PlacedCall {
  const Operator* op;
  const Label* label;
  std::vector<PlacedOperand> operands;  // Its inputs, and then its outputs.
  size_t input_count;
  uint32_t workspace_buffer = 0;
  size_t workspace_offset = 0;
  size_t workspace_bytes = 0;
  int64_t cost;
  int step;  // Among the stage's steps, if it uses one.
  bool can_fail = false;
};

// A call, or one parameter's share of an update, in one or more parts.
struct CutCall {
  // Part i has the units from Begin(i) to Begin(i + 1).
  int64_t Begin(int part) const { return units * part / parts; }
  bool IsLong(int part) const { return Begin(part + 1) - Begin(part) > units / parts; }

  const Operator& OpOf(int part) const { return part_ops.empty() ? *call.op : *part_ops[part]; }

  PlacedOperand OperandOf(size_t operand, int part) const {
    const PlacedOperand& whole = call.operands[operand];
    if (parts == 1) return whole;
    return {cuts[operand].specs[IsLong(part)], whole.buffer,
            whole.offset + Begin(part) * cuts[operand].unit_bytes};
  }

  size_t WorkspaceOffset(int part) const {
    return call.workspace_offset + part * call.workspace_bytes;
  }

  struct Cut {
    std::array<const TensorSpec*, 2> specs;  // Of a short part, and of a long one.
    size_t unit_bytes;
  };

  PlacedCall call;  // Its workspace and cost are those of a part.
  int parts = 1;
  int64_t units = 1;
  std::vector<Cut> cuts;                                  // By operand, if there are several parts.
  std::vector<std::shared_ptr<const Operator>> part_ops;  // For all parts, or for none.
  std::shared_ptr<const Operator> own_op;  // The call's, if the program does not keep that.
};

// Keeps each layout of a part once, at a fixed address.
using PartSpecs = std::vector<std::unique_ptr<const TensorSpec>>;

// `whole` in `parts` that are about equal and may run at once, if it can be cut so.
std::optional<CutCall> CutInParts(const CutCall& whole, int parts, PartSpecs& specs);

// The memory that one part of a call uses.
class MemoryUse {
 public:
  MemoryUse(const CutCall& cut, int part);

  // Whether one of the two writes what the other uses.
  bool Conflicts(const MemoryUse& other) const;

 private:
  struct Range {
    uint32_t buffer;
    bool written;
    size_t begin, end;
  };

  std::vector<Range> ranges_;
};

}  // namespace tally::internal
