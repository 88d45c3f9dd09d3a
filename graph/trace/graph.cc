#include "tally/graph/trace/graph.h"

#include <malloc.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "tally/graph/fit/gradients.h"
#include "tally/graph/ir/compare.h"
#include "tally/graph/policy.h"
#include "tally/graph/trace/trace.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {
namespace {

bool IsReachedTwice(const NDArray& argument, const Guards& guards) {
  const TapeNode* node = UnguardedNodeOf(StateOf(argument));
  return node != nullptr && node->slot && guards.Mention(&StateOf(argument));
}

// Whether Backward could start from all of `outputs` that are recorded. This takes one sweep, where
// asking for each would take as many as a recurrence has steps.
bool AllDifferentiable(std::span<const NDArray> outputs) {
  std::vector<TapeLink> heads;
  for (const NDArray& output : outputs) heads.push_back(LinkOf(output));
  try {
    DifferentiableNodes(heads);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

class GraphBuilder {
 public:
  GraphBuilder(Graph& graph, std::span<const NDArray> arguments)
      : graph_(graph), arguments_(arguments), trace_(0, graph.family->options.keep_gradients) {}

  // False if it has pinned an argument, and the function must be traced again.
  bool Build(TracedFunction function) {
    std::vector<NDArray> stand_ins = AddArguments();
    for (size_t i = 0; i < stand_ins.size(); ++i) {
      as_given_[&StateOf(stand_ins[i])] = {static_cast<int>(i), SharedStateOf(stand_ins[i]),
                                           UnguardedNodeOf(StateOf(stand_ins[i]))};
    }
    std::vector<NDArray> outputs;
    try {
      outputs = function(stand_ins);
    } catch (const InvalidArgument&) {
      if (PinArguments()) return false;
      throw;
    }
    if (PinArguments()) return false;
    stand_ins.clear();
    AddOutputs(std::move(outputs));
    for (size_t i = 0; i < stand_in_slots_.size(); ++i) {
      graph_.argument_gradients[i].reached = stand_in_slots_[i]->fresh.Get();
    }
    graph_.device = trace_.device();
    graph_.outside = trace_.outside();
    graph_.guards = std::move(trace_.guards());
    if (graph_.device) Compile(StateOf(*graph_.device), trace_.Finish());
    return true;
  }

 private:
  void Compile(DeviceState& device, Ir ir) {
    const size_t first_outside = ir.inputs.size() - graph_.outside.size();
    std::vector<StorageId> consumed;
    for (size_t i = 0; i < graph_.outside.size(); ++i) {
      const StorageId storage = ir.values[ir.inputs[first_outside + i]].storage;
      const auto is_here = [&](ValueId saved) { return ir.values[saved].storage == storage; };
      if (graph_.outside[i].consumed && std::ranges::none_of(ir.saved, is_here))
        consumed.push_back(storage);
    }
    if (!consumed.empty()) ir = MakeTemporary(Schedule(ir, device.target), consumed).ToIr();
    for (size_t i = 0; i < graph_.outside.size(); ++i) {
      graph_.outside[i].used = ir.IsUsed(ir.inputs[first_outside + i]);
    }
    for (size_t i = 0; i < graph_.argument_gradients.size(); ++i) {
      graph_.argument_gradients[i].used = ir.IsUsed(ir.inputs[arguments_.size() + i]);
    }
    const Room room = graph_.RoomFor(arguments_);
    graph_.budget = room.budget;
    // The pool's pressure handler may run, and is no part of the function.
    const Override untraced(context.tracer, nullptr);
    graph_.forward = Program::Compile(
        std::move(ir), device, *graph_.family,
        {.one_stage = has_effects_, .updates_early = !consumed.empty(), .room = room});
  }

  NDArray StandInFor(const NDArray& array) {
    const ArrayState& state = StateOf(array);
    Label label = state.buffer->label();
    label.name = state.name;
    return trace_.NewInput(*state.device, state.spec, label);
  }

  std::vector<NDArray> AddArguments() {
    std::vector<NDArray> stand_ins;
    for (const NDArray& argument : arguments_) stand_ins.push_back(StandInFor(argument));
    for (size_t i = 0; i < arguments_.size(); ++i) {
      const ArrayState& argument = StateOf(arguments_[i]);
      const TapeNode* node = UnguardedNodeOf(argument);
      if (graph_.pinned[i]) {
        stand_ins[i] = arguments_[i];
      } else if (node != nullptr) {
        AddLeaf(stand_ins[i], static_cast<int>(i), node->slot.get());
      } else if (GraphPolicy::Of(*argument.device).differentiates_every_argument &&
                 IsFloating(argument.spec.dtype) && context.recording) {
        AddLeaf(stand_ins[i], TracedTape::kUnwanted, nullptr);
      }
    }
    return stand_ins;
  }

  // The history of an argument ends at its stand-in. `slot` is its own, if it is a leaf too.
  void AddLeaf(const NDArray& stand_in, int argument, const GradientSlot* slot) {
    DeviceState& device = *StateOf(stand_in).device;
    NDArray gradient =
        slot != nullptr ? trace_.NewInput(device, slot->spec(), slot->label()) : NDArray();
    MakeLeaf(stand_in, StateOf(stand_in).buffer->label(),
             std::make_shared<GradientSlot>(device, std::move(gradient)));
    argument_leaves_[LinkOf(stand_in).node] = argument;
    if (slot == nullptr) return;
    graph_.argument_gradients.push_back({static_cast<size_t>(argument)});
    const std::shared_ptr<GradientSlot>& own = stand_in_slots_.emplace_back(SlotOf(stand_in));
    const Override untraced(context.tracer, nullptr);
    own->incomplete.Set(slot->incomplete.Get());
  }

  bool PinArguments() {
    bool added = false;
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (graph_.pinned[i] || !IsReachedTwice(arguments_[i], trace_.guards())) continue;
      graph_.pinned[i] = SharedStateOf(arguments_[i]);
      added = true;
    }
    return added;
  }

  // Empty unless `output` is to be recorded on the caller's tape.
  std::optional<TracedTape::Head> HeadOf(const NDArray& output, bool all_differentiable) const {
    const bool may_be_recorded = context.recording || StateOf(output).trace == trace_.id();
    const TapeLink link = may_be_recorded ? LinkOf(output) : TapeLink();
    if (!link.node) return std::nullopt;
    if (link.node->slot || link.node->trace != trace_.id()) {
      if (!context.recording) return std::nullopt;
      RequireSameTrace(link.node.get());
    }
    try {
      if (!all_differentiable) DifferentiableNodes({&link, 1});
      RequireCurrentHistory(StateOf(output));
    } catch (const InvalidArgument&) {
      // A function that calls Backward or Step itself has used up the history of what it returns.
      if (trace_.ran_backward || has_effects_) return std::nullopt;
      return TracedTape::Head{link, std::current_exception()};
    }
    return TracedTape::Head{link};
  }

  void AddOutputs(std::vector<NDArray> outputs) {
    has_effects_ = trace_.guards().HasEffects();
    for (const NDArray& output : outputs) trace_.AddResult(output);
    const bool all_differentiable = AllDifferentiable(outputs);
    std::vector<TracedTape::Head> heads;
    for (const NDArray& output : outputs) {
      const auto given = as_given_.find(&StateOf(output));
      if (given != as_given_.end() && given->second.node == UnguardedNodeOf(StateOf(output))) {
        graph_.outputs.push_back({.argument = given->second.argument});
        continue;
      }
      std::optional<TracedTape::Head> head = HeadOf(output, all_differentiable);
      graph_.outputs.push_back({StateOf(output).name, head.has_value()});
      if (head) heads.push_back(std::move(*head));
    }
    outputs.clear();  // So that the tape saves only what it needs itself.
    if (!heads.empty())
      graph_.tape = TracedTape::Make(trace_, std::move(heads), argument_leaves_, graph_.family);
  }

  struct Given {
    int argument;
    std::weak_ptr<ArrayState> array;  // It keeps another array from taking the address.
    const TapeNode* node;
  };

  Graph& graph_;
  const std::span<const NDArray> arguments_;
  Trace trace_;
  TracedTape::ArgumentLeaves argument_leaves_;
  std::vector<std::shared_ptr<GradientSlot>> stand_in_slots_;  // As `argument_gradients`.
  std::unordered_map<const ArrayState*, Given> as_given_;      // The stand-ins, before the call.
  bool has_effects_ = false;
};

}  // namespace

bool Graph::IsValidFor(std::span<const NDArray> arguments) const {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (pinned[i] ? pinned[i]->lock() != SharedStateOf(arguments[i])
                  : IsReachedTwice(arguments[i], guards)) {
      return false;
    }
  }
  if (!guards.Hold()) return false;
  if (!forward || !family->options.fit) return true;
  const Room room = RoomFor(arguments);
  return room.budget == budget && forward->Suits(room);
}

// A replay first gives memory to the gradients that it uses, and frees those that it replaces.
Room Graph::RoomFor(std::span<const NDArray> arguments) const {
  if (!family->options.fit) return {};
  const Pool& pool = StateOf(*device).pool;
  Room room{pool.budget(), pool.stats().live_bytes};
  for (const auto& [array, slot, consumed, used] : outside) {
    if (!slot) continue;
    const size_t bytes = pool.SizeFor(slot->spec().bytes());
    if (used && !slot->HasMemory()) room.taken += bytes;
    if (!used && consumed && slot->held() != nullptr && IsSoleOwner(*slot->held()))
      room.taken -= bytes;
  }
  for (const auto& [argument, reached, used] : argument_gradients) {
    const GradientSlot& slot = *UnguardedNodeOf(StateOf(arguments[argument]))->slot;
    if (used && !slot.HasMemory()) room.taken += pool.SizeFor(slot.spec().bytes());
  }
  return room;
}

size_t Graph::HostBytes() const {
  return (forward ? forward->HostBytes() : 0) + (tape ? tape->HostBytes() : 0) +
         (counted ? counted->bytes() : 0);
}

std::string Graph::Text() const {
  if (!forward) return {};
  return forward->Text() + (tape ? tape->Text() : "");
}

std::shared_ptr<const Graph> TraceGraph(TracedFunction function, std::span<const NDArray> arguments,
                                        const std::shared_ptr<GraphFamily>& family) {
  const std::shared_ptr<Graph> graph(new Graph{family}, [](Graph* dropped) {
    dropped->registration.Leave(*dropped);
    delete dropped;
  });
  graph->pinned.resize(arguments.size());
  while (!GraphBuilder(*graph, arguments).Build(function)) graph->argument_gradients.clear();
  graph->guards.DropLocals();
  // The search for a plan leaves much free heap, which would stay resident beside a full pool.
  if (graph->forward && graph->forward->is_fitted()) malloc_trim(0);
  graph->counted.emplace(OutsidePool::kGraphs, sizeof(Graph) + graph->guards.HostBytes() +
                                                   graph->outside.size() * sizeof(ArrayState));
  graph->label = {
      .scope = CurrentScope(), .name = SharedText::Static("graph"), .where = family->where};
  if (graph->device) {
    DeviceState& device = StateOf(*graph->device);
    graph->registration.Enter(device.runtime.registry, *graph, device);
  }
  return graph;
}

void RequireSameGraph(const Graph& cached, const Graph& fresh) {
  if (!cached.forward || !fresh.forward) {
    if (cached.forward == fresh.forward) return;
    RejectChange(fresh.forward ? "it used no array, and now does" : "it now uses no array");
  }
  cached.forward->RequireSameAs(ArraysOf(cached.outside), *fresh.forward, ArraysOf(fresh.outside));
  if (!std::ranges::equal(cached.outputs, fresh.outputs, {}, &Graph::Output::recorded,
                          &Graph::Output::recorded) ||
      !cached.tape != !fresh.tape) {
    RejectChange("other results are recorded now");
  }
  if (cached.tape) cached.tape->RequireSameAs(*fresh.tape);
}

}  // namespace tally::internal
