#include "tally/nn/core/block_tree.h"

#include <utility>

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {

struct BlockTree::Initialization {
  // A parameter's values depend on its place in the tree, not on when its shape becomes known.
  // Places count in the stream's upper bits, which the runtime's own draws never reach.
  RandomKey NextKey() { return {key.seed, key.stream + (++places << 40)}; }

  const Device& device;
  RandomKey key;
  uint64_t places = 0;
};

void BlockTree::Initialize(nn::Block& root, const Device& device, std::source_location where) {
  for (const auto& [key, parameter] : Members(root)) {
    if (parameter.has_value() && parameter.value().device() != device) {
      Reject("Initialize: ", StateOf(parameter).label.Path(), " already has values on another ",
             "device or Runtime");
    }
  }
  BlockState& state = root.state();
  Initialization run{device, StateOf(device).runtime.random.Draw()};
  const bool keeps_path = state.is_child && !state.path.empty();
  Place(state, keeps_path ? std::string(state.path.view()) : state.kind, where, run);
}

void BlockTree::Place(BlockState& block, std::string_view path, SourceLine where,
                      Initialization& run) {
  if (block.declared.line() != 0) where = block.declared;
  const SharedText scope(path);
  for (BlockState::Member& member : block.members) {
    ParameterState& parameter = StateOf(member.parameter);
    member.names_it |= !std::exchange(parameter.in_block, true);
    if (!member.names_it) continue;
    parameter.Place(run.device,
                    {.scope = scope,
                     .name = SharedText(member.name),
                     .role = parameter.label.role,
                     .where = where},
                    run.NextKey());
  }
  for (const BlockState::Child& child : block.children) {
    Place(child.block->state(), JoinScope(scope.view(), child.name), where, run);
  }
  block.path = scope;
  block.device = run.device;
  block.generation.Advance();
}

void BlockTree::SetFrozen(BlockState& block, bool frozen) {
  if (block.frozen.Get() != frozen) {
    if (block.device) RejectWhileTracing(frozen ? "Freeze" : "Unfreeze");
    block.frozen.Set(frozen);
  }
  for (const BlockState::Member& member : block.members)
    StateOf(member.parameter).SetFrozen(frozen);
  for (const BlockState::Child& child : block.children) SetFrozen(child.block->state(), frozen);
}

std::vector<nn::NamedParameter> BlockTree::Members(const nn::Block& root) {
  std::vector<nn::NamedParameter> members;
  Collect(root.state(), "", members);
  return members;
}

void BlockTree::Collect(const BlockState& block, const std::string& prefix,
                        std::vector<nn::NamedParameter>& members) {
  block.generation.Guard();
  for (const BlockState::Member& member : block.members) {
    if (member.saved) members.push_back({prefix + member.name, member.parameter});
  }
  for (const BlockState::Child& child : block.children) {
    Collect(child.block->state(), prefix + child.key + ".", members);
  }
}

}  // namespace tally::internal
