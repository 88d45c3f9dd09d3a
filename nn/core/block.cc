#include "tally/nn/block.h"

#include <set>
#include <vector>

#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/imperative/autograd/recomputation.h"
#include "tally/nn/core/assign.h"
#include "tally/nn/core/block_call.h"
#include "tally/nn/core/block_tree.h"
#include "tally/nn/sequential.h"

namespace tally::internal {
namespace {

const SharedText& PathOf(const BlockState& block) {
  if (block.path.empty()) {
    Reject(JoinScope(CurrentScope().view(), block.kind), " was called before Initialize",
           context.block.site.line() == 0
               ? ""
               : "; add every block with AddChild, then Initialize the net");
  }
  return block.path;
}

}  // namespace

BlockCall::BlockCall(const BlockState& block, std::source_location where)
    : block_(block), scope_(PathOf(block)), innermost_(context.block, {where}) {
  block.generation.Guard();
}

std::vector<NDArray> BlockCall::RunOperators(TracedFunction forward,
                                             std::vector<NDArray>& arguments) const {
  block_.generation.Guard();
  if (!Recomputes()) return forward(arguments);
  Recomputation recomputation(StateOf(*block_.device), Site());
  std::vector<NDArray> results = forward(arguments);
  recomputation.DropSaved(results);
  return results;
}

// Both copy the pointer to the graphs, because Forward may call Hybridize again.
NDArray BlockCall::Run(TracedFunction forward, const NDArray& x) const {
  if (!Replays()) return RunMany(forward, {&x, 1}).front();
  const auto run = [&](std::vector<NDArray>& in) { return RunOperators(forward, in); };
  NDArray result;
  std::shared_ptr(block_.graphs)->Call(run, {&x, 1}, "Forward", {&result, 1});
  return result;
}

std::vector<NDArray> BlockCall::RunMany(TracedFunction forward,
                                        std::span<const NDArray> inputs) const {
  const auto run = [&](std::vector<NDArray>& in) { return RunOperators(forward, in); };
  if (Replays()) return std::shared_ptr(block_.graphs)->Call(run, inputs, "ForwardMany");
  std::vector<NDArray> arguments(inputs.begin(), inputs.end());
  return run(arguments);
}

void BlockCall::NoteResults(std::span<const NDArray> results) const {
  if (context.block_results == nullptr) return;
  std::vector<Shape>& shapes = (*context.block_results)[&block_] = {};
  for (const NDArray& result : results) shapes.push_back(result.shape());
}

}  // namespace tally::internal

namespace tally::nn {

using internal::BlockCall;
using internal::BlockState;
using internal::BlockTree;
using internal::ParameterState;
using internal::Reject;

namespace {

void Claim(BlockState& block, const std::string& name) {
  if (name.empty()) Reject(block.kind, ": a parameter needs a name");
  if (!block.taken.insert(name).second) {
    Reject(block.kind, " already has a child or parameter called '", name, "'");
  }
  block.generation.Advance();
}

Parameter Declare(const std::string& name, Role role, const Shape& known_sizes,
                  const std::optional<Initializer>& initializer) {
  auto state = std::make_shared<ParameterState>();
  state->label = {.name = internal::SharedText(name), .role = role};
  state->known_sizes = known_sizes;
  state->initializer = initializer;
  return Parameter(std::move(state));
}

std::vector<NamedParameter> MembersWith(Role role, const Block& root) {
  return internal::WithHeapErrors([&] {
    std::vector<NamedParameter> members;
    std::set<const ParameterState*> seen;
    for (const NamedParameter& member : BlockTree::Members(root)) {
      const ParameterState& parameter = internal::StateOf(member.parameter);
      if (parameter.label.role == role && seen.insert(&parameter).second) members.push_back(member);
    }
    return members;
  });
}

}  // namespace

Block::Block(std::string kind) : state_(std::make_unique<BlockState>()) {
  if (kind.empty()) Reject("a Block needs a name for its kind");
  state_->kind = std::move(kind);
}

Block::Block(Block&& other) noexcept = default;

Block::~Block() = default;

BlockState& Block::state() const {
  if (!state_) Reject("the Block was moved from; use the reference that Add or AddChild returned");
  return *state_;
}

void Block::Adopt(std::string name, std::unique_ptr<Block> child, std::source_location where) {
  BlockState& self = state();
  BlockState& added = child->state();
  std::string key = name;
  if (name.empty()) {
    key = std::to_string(self.children.size());
    do {
      name = added.kind + std::to_string(self.unnamed_counts[added.kind]++);
    } while (self.taken.contains(name));
    Claim(self, key);
  }
  Claim(self, name);
  added.is_child = true;
  added.declared = where;
  if (self.frozen.Get()) BlockTree::SetFrozen(added, true);
  self.children.push_back({std::move(name), std::move(key), std::move(child)});
}

Parameter Block::AddParameter(std::string name, const Parameter& shared) {
  Claim(state(), name);
  state().members.push_back({std::move(name), shared});
  return shared;
}

Parameter Block::AddParameter(std::string name, const Shape& shape, Initializer initializer) {
  const Parameter parameter = Declare(name, Role::kParameter, shape, initializer);
  return AddParameter(std::move(name), parameter);
}

Parameter Block::AddParameter(std::string name, const Shape& known_sizes) {
  const Parameter parameter = Declare(name, Role::kParameter, known_sizes, std::nullopt);
  return AddParameter(std::move(name), parameter);
}

Parameter Block::AddState(std::string name, const Shape& shape, Initializer initializer) {
  const Parameter parameter = Declare(name, Role::kState, shape, initializer);
  return AddParameter(std::move(name), parameter);
}

Parameter Block::AddState(std::string name, const Shape& known_sizes) {
  const Parameter parameter = Declare(name, Role::kState, known_sizes, std::nullopt);
  return AddParameter(std::move(name), parameter);
}

void Block::Freeze() { BlockTree::SetFrozen(state(), true); }

void Block::FreezeAs(DType dtype) {
  internal::RequireFloat32OrBFloat16(dtype, "FreezeAs: the type");
  Freeze();
  for (const auto& [key, parameter] : Parameters()) parameter.FreezeAs(dtype);
}

void Block::Unfreeze() {
  for (const auto& [key, parameter] : Parameters()) internal::StateOf(parameter).RequireTrainable();
  BlockTree::SetFrozen(state(), false);
}

bool Block::frozen() const { return state().frozen.Get(); }

void Block::Initialize(const Device& device, std::source_location where) {
  BlockTree::Initialize(*this, device, where);
}

void Block::Hybridize(CaptureOptions options, std::source_location where) {
  state().graphs = std::make_shared<internal::GraphCache>(options, where);
}

void Block::Recompute() {
  if (!std::exchange(state().recomputes, true)) state().generation.Advance();
}

CaptureStats Block::capture_stats() const {
  return state().graphs ? state().graphs->stats() : CaptureStats();
}

std::string Block::GraphText() const { return state().graphs ? state().graphs->Text() : ""; }

std::vector<NamedParameter> Block::Parameters() const {
  return MembersWith(Role::kParameter, *this);
}

std::vector<NamedParameter> Block::States() const { return MembersWith(Role::kState, *this); }

void Block::CopyFrom(const Block& other) {
  std::map<std::string, NDArray> values;
  for (const auto& [key, parameter] : BlockTree::Members(other)) values[key] = parameter.value();
  internal::AssignAll(BlockTree::Members(*this), values, state().kind + " (CopyFrom)");
}

NDArray Block::operator()(const NDArray& x, std::source_location where) {
  return internal::WithHeapErrors([&] {
    const BlockCall call(state(), where);
    const auto forward = [&](std::vector<NDArray>& in) { return std::vector{Forward(in.front())}; };
    NDArray output = call.IsPlain() ? Forward(x) : call.Run(forward, x);
    call.NoteResults({&output, 1});
    return output;
  });
}

std::vector<NDArray> Block::operator()(std::span<const NDArray> inputs,
                                       std::source_location where) {
  return internal::WithHeapErrors([&] {
    const BlockCall call(state(), where);
    const auto forward = [&](std::vector<NDArray>& in) { return ForwardMany(in); };
    std::vector<NDArray> outputs =
        call.IsPlain() ? ForwardMany(inputs) : call.RunMany(forward, inputs);
    call.NoteResults(outputs);
    return outputs;
  });
}

NDArray Block::Forward(const NDArray& x) {
  const std::string_view path = state().path.view();
  if (BlockCall::Delegate()) Reject(path, " overrides neither Forward nor ForwardMany");
  std::vector<NDArray> outputs = ForwardMany({&x, 1});
  if (outputs.size() != 1) {
    Reject(path, " returns ", outputs.size(), " arrays; call it with a span to get them all");
  }
  return std::move(outputs.front());
}

std::vector<NDArray> Block::ForwardMany(std::span<const NDArray> inputs) {
  const std::string_view path = state().path.view();
  if (BlockCall::Delegate()) Reject(path, " overrides neither Forward nor ForwardMany");
  if (inputs.size() != 1) Reject(path, " takes one array, but was given ", inputs.size());
  return {Forward(inputs.front())};
}

NDArray Sequential::Forward(const NDArray& x) {
  NDArray result = x;
  for (Block* layer : layers_) result = (*layer)(result, BlockCall::Site());
  return result;
}

std::vector<NDArray> Sequential::ForwardMany(std::span<const NDArray> inputs) {
  std::vector<NDArray> results(inputs.begin(), inputs.end());
  for (Block* layer : layers_) results = (*layer)(results, BlockCall::Site());
  return results;
}

}  // namespace tally::nn
