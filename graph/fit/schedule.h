// A graph as a list of calls on storages. Passes that move, cut and repeat calls work on this form,
// because the Ir's values would have to be renumbered after each change.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "tally/graph/ir/builder.h"

namespace tally::internal {

struct Instruction {
  bool is_backward() const { return IsBackward(*label); }

  std::shared_ptr<const Operator> op;
  const Label* label = nullptr;  // In the Ir that the schedule was made from.
  std::vector<StorageView> inputs;
  std::vector<StorageView> outputs;
  NodeId origin = kNoId;  // The node of that Ir whose work it does.
  bool is_part = false;   // Whether it is one slice of a call.
};

using Instructions = std::vector<Instruction>;

struct Schedule {
  // `ir` is not fused, and must outlive the schedule.
  Schedule(const Ir& ir, const Target& target);

  Ir ToIr() &&;

  StorageId AddStorage(Storage storage);
  StorageView AddTemporary(const TensorSpec& spec, const Label& label);

  bool IsTemporary(StorageId id) const { return storages[id].kind == Storage::Kind::kTemporary; }

  // By storage, whether it is a temporary that nothing needs after the graph.
  std::vector<bool> Internal() const;

  // Whether `call` writes all of this output's storage, so that what was there does not matter.
  bool Overwrites(const Instruction& call, const StorageView& output) const;

  size_t WorkspaceBytes(const Instruction& call) const;

  Target target;
  std::vector<Storage> storages;
  std::vector<StorageView> inputs;
  Instructions calls;
  std::vector<StorageView> results;
  std::vector<StorageId> saved;
  std::vector<std::string> notes;  // What the passes have done, for the user.
};

Specs SpecsOf(std::span<const StorageView> views);

inline size_t EndOf(const StorageView& view) { return view.offset + view.spec.ExtentBytes(); }

// The static model of a call's time, in multiply-adds.
double TimeOf(const Instruction& call);

// A call that leaves `array` as it is, but fails it if one of `causes` has failed.
Instruction FailWith(const StorageView& array, std::vector<StorageView> causes,
                     const Instruction& beside);

// Calls `visit` with each input, and then each output.
template <typename Call, typename Visit>
void ForEachOperand(Call&& call, const Visit& visit) {
  for (auto& input : call.inputs) visit(input);
  for (auto& output : call.outputs) visit(output);
}

}  // namespace tally::internal
