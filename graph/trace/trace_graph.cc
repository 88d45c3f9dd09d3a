// From a function to a Graph: trace the forward pass, differentiate it, plan both.

#include <algorithm>
#include <functional>
#include <string>
#include <utility>

#include "tally/graph/passes/fuse.h"
#include "tally/graph/run/graph.h"
#include "tally/imperative/autograd/backward.h"
#include "tally/imperative/builtin/basic_ops.h"
#include "tally/imperative/record.h"
#include "tally/profiler/scope.h"

namespace tally::internal {
namespace {

// Which heads depend on each leaf. It takes one sweep, since a recurrence has a head for each step.
class LeafReach {
 public:
  LeafReach(std::span<const TapeLink> heads, const Nodes& nodes) : head_count_(heads.size()) {
    for (size_t head = 0; head < head_count_; ++head) {
      SetOf(heads[head])[head / kWordBits] |= uint64_t{1} << head % kWordBits;
    }
    for (const auto& node : nodes) {
      if (node->slot) continue;
      for (int output = 0; output < std::ssize(node->outputs); ++output) PassOn(*node, output);
    }
  }

  std::vector<bool> Of(const TapeNode& leaf) const {
    const HeadSet& set = sets_.at({&leaf, 0});
    std::vector<bool> reached(head_count_);
    for (size_t head = 0; head < head_count_; ++head) {
      reached[head] = (set[head / kWordBits] >> head % kWordBits & 1) != 0;
    }
    return reached;
  }

 private:
  using HeadSet = SmallVector<uint64_t, 1>;  // A bit for each.
  static constexpr size_t kWordBits = 64;

  HeadSet& SetOf(const TapeLink& link) {
    return sets_.try_emplace(KeyOf(link), head_count_ / kWordBits + 1).first->second;
  }

  void PassOn(const TapeNode& node, int output) {
    const auto entry = sets_.extract({&node, output});
    if (!entry) return;
    for (int input = 0; input < std::ssize(node.inputs); ++input) {
      if (!node.inputs[input].node || !node.rule->Connects(output, input)) continue;
      HeadSet& set = SetOf(node.inputs[input]);
      std::ranges::transform(set, entry.mapped(), set.begin(), std::bit_or());
    }
  }

  size_t head_count_;
  absl::flat_hash_map<LinkKey, HeadSet> sets_;
};

// Whether Backward could start from all of `outputs` that are recorded.
bool AllDifferentiable(std::span<const NDArray> outputs) {
  std::vector<TapeLink> heads;
  for (const NDArray& output : outputs) heads.push_back(StateOf(output).link);
  try {
    DifferentiableNodes(heads);
    return true;
  } catch (const InvalidArgument&) {
    return false;
  }
}

// MXNet calls a graph's arguments "data", or "data0", "data1" and so on.
std::vector<SharedText> ArgumentNames(size_t count) {
  if (count == 1) return {SharedText::Static("data")};
  std::vector<SharedText> names;
  while (names.size() < count) names.emplace_back("data" + std::to_string(names.size()));
  return names;
}

class GraphBuilder {
 public:
  explicit GraphBuilder(const TraceOptions& options) : options_(options) {}

  Graph Build(TracedFunction function, std::span<const NDArray> arguments) && {
    std::vector<NDArray> stand_ins = AddArguments(arguments);
    const std::vector<NDArray> outputs = function(stand_ins);
    for (const NDArray& output : outputs) AddOutput(output);
    graph_.slot_changes = trace_.SlotChanges();
    std::vector<TracedCall> forward = trace_.TakeCalls();

    const std::vector<bool> held = trace_.Held();
    const bool recorded = TraceBackward(outputs);
    if (trace_.device() == nullptr) return std::move(graph_);

    graph_.device = trace_.device()->Handle();
    graph_.training_setup = trace_.device()->runtime.training_setup;
    graph_.values = trace_.values();
    for (int value = 0; value < std::ssize(graph_.values); ++value) {
      const NDArray& external = graph_.values[value].external;
      if (external.defined()) graph_.externals.push_back({PortOf(value), external});
    }
    graph_.forward = Compile(std::move(forward), recorded ? held : std::vector<bool>());
    if (recorded) graph_.backward = Compile(trace_.TakeCalls(), {});
    return std::move(graph_);
  }

 private:
  Location& LocationOf(int value) {
    locations_.resize(trace_.values().size());
    return locations_[value];
  }

  bool HasPort(int value) { return LocationOf(value).port >= 0; }

  // Gives it one of its own if it has none.
  int PortOf(int value) {
    if (!HasPort(value)) LocationOf(value).port = graph_.port_count++;
    return LocationOf(value).port;
  }
  int PortOf(const NDArray& array) { return PortOf(trace_.ViewOf(array).value); }

  NDArray StandInFor(const NDArray& array) {
    const ArrayState& state = StateOf(array);
    Label label = state.buffer->label();
    label.name = state.name;
    return trace_.NewArgument(*state.device, state.spec, label);
  }

  std::vector<NDArray> AddArguments(std::span<const NDArray> arguments) {
    graph_.argument_names = ArgumentNames(arguments.size());
    std::vector<NDArray> stand_ins;
    for (const NDArray& argument : arguments) PortOf(stand_ins.emplace_back(StandInFor(argument)));
    for (int i = 0; i < std::ssize(arguments); ++i) {
      const ArrayState& argument = StateOf(arguments[i]);
      // MXNet computes the gradient of every argument, wanted or not.
      const bool unwanted = argument.InGluonReference() && IsFloating(argument.spec.dtype) &&
                            context.recording && !argument.link.node;
      if (!argument.link.node && !unwanted) continue;
      const auto slot = SlotOf(arguments[i]);
      const NDArray gradient = slot ? StandInFor(slot->gradient) : NDArray();
      MakeLeaf(stand_ins[i], StateOf(stand_ins[i]).buffer->label(), gradient);
      if (slot) graph_.argument_gradients.push_back({PortOf(gradient), i, SlotOf(stand_ins[i])});
      argument_leaves_[StateOf(stand_ins[i]).link.node] = unwanted ? kUnwanted : i;
    }
    return stand_ins;
  }

  void AddOutput(const NDArray& output) {
    const ValueView view = trace_.ViewOf(output);
    const Value& value = trace_.values()[view.value];
    if (!HasPort(view.value) && !value.external.defined()) {
      graph_.results.push_back({PortOf(view.value), {value.bytes, value.label}});
    }
    graph_.outputs.push_back({PortOf(view.value), view, StateOf(output).name});
  }

  // A function that calls Backward itself has used up the history of what it returns.
  bool KeepsHistory(const ArrayState& output, bool all_differentiable) const {
    if (!output.link.node) return false;
    if (output.link.node->slot) return context.recording;
    if (!output.link.node->traced && !context.recording) return false;
    RequireTracedHistory(output);
    try {
      if (!all_differentiable) DifferentiableNodes({&output.link, 1});
      RequireCurrentHistory(output);
    } catch (const InvalidArgument&) {
      if (graph_.slot_changes.empty()) throw;
      return false;
    }
    return true;
  }

  // Returns whether there is a backward pass.
  bool TraceBackward(std::span<const NDArray> outputs) {
    const bool all_differentiable = AllDifferentiable(outputs);
    std::vector<TapeLink> heads;
    GradientSums sums(GradientSums::Leaves::kLeaveToTake);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const ArrayState& output = StateOf(outputs[i]);
      if (!KeepsHistory(output, all_differentiable)) continue;
      if (heads.empty()) graph_.node_label = output.link.node->label;
      const Label label = HeadGradientLabel(*output.link.node);
      const NDArray gradient = trace_.NewArgument(*output.device, output.spec.Compacted(), label);
      graph_.outputs[i].head_port = PortOf(gradient);
      const OpScope scope(label);
      sums.Add(heads.emplace_back(output.link), gradient);
    }
    const PauseRecording pause;
    const Nodes nodes = DifferentiableNodes(heads);
    const LeafReach reach(heads, nodes);
    Propagate(nodes, sums, /*retain_graph=*/false);
    for (const auto& node : nodes) {
      if (node->slot) AddGradient(node, sums.Take(*node).front(), reach.Of(*node));
    }
    if (graph_.gradients.empty()) {
      for (Graph::Output& output : graph_.outputs) output.head_port.reset();
    }
    return !graph_.gradients.empty();
  }

  void AddGradient(const std::shared_ptr<TapeNode>& leaf, NDArray gradient,
                   const std::vector<bool>& reached_from) {
    const auto argument = argument_leaves_.find(leaf);
    const bool of_argument = argument != argument_leaves_.end();
    const NDArray& lasting = leaf->slot->gradient;
    // Nothing outside can see the gradient of a leaf that was made inside.
    if (of_argument ? argument->second == kUnwanted
                    : StateOf(lasting).buffer->placeholder() != nullptr) {
      return;
    }
    // A run binds this value to the leaf's own gradient, so it must be a whole new array like that.
    const TensorSpec spec = SpecOf(lasting.defined() ? lasting : gradient).Compacted();
    const int value = trace_.ViewOf(gradient).value;
    if (HasPort(value) || !StateOf(gradient).CoversBuffer() || !SpecOf(gradient).SameLayout(spec) ||
        trace_.values()[value].label.role != Role::kActivationGradient) {
      const OpScope scope(trace_.values()[value].label);
      const NDArray copy = NewArray(*StateOf(gradient).device, spec, LabelFor("copy", {}));
      Invoke(CopyOp(spec.dtype), {gradient}, {}, {.targets = {&copy, 1}});
      gradient = copy;
    }
    graph_.gradients.push_back({.port = PortOf(gradient),
                                .spec = spec,
                                .argument = of_argument ? argument->second : -1,
                                .leaf = of_argument ? TapeLink() : TapeLink{leaf},
                                .reached_from = reached_from});
  }

  // Under the outermost scope of the largest value, where the call has no scope of its own.
  Label ArenaLabel() const {
    SharedText scope = CurrentScope();
    if (scope.empty()) {
      const std::string_view path =
          std::ranges::max_element(graph_.values, {}, &Value::bytes)->label.scope.view();
      scope = SharedText(std::string(path.substr(0, path.find(':'))));
    }
    return {.scope = scope,
            .name = SharedText::Static("arena"),
            .role = Role::kWorkspace,
            .where = options_.where};
  }

  // `kept` is empty, or says for each value so far whether it must outlast the pass.
  Graph::Pass Compile(std::vector<TracedCall> calls, const std::vector<bool>& kept) {
    std::vector<Lifetime> lifetimes;
    lifetimes.reserve(graph_.values.size());
    for (size_t value = 0; value < graph_.values.size(); ++value) {
      lifetimes.push_back(HasPort(static_cast<int>(value))     ? Lifetime::kElsewhere
                          : value < kept.size() && kept[value] ? Lifetime::kBeyond
                                                               : Lifetime::kPass);
    }
    const DeviceState& device = *trace_.device();
    if (options_.fuse && !device.runtime.options.gluon_rules)
      calls = Fuse(std::move(calls), lifetimes);
    const Plan plan = MakePlan({.calls = calls,
                                .values = graph_.values,
                                .lifetimes = lifetimes,
                                .alignment = device.backend->alignment(),
                                .gluon_rules = device.runtime.options.gluon_rules,
                                .arena_label = ArenaLabel()});
    Graph::Pass pass;
    std::vector<int> ports;
    for (const Slot& slot : plan.slots) {
      pass.slots.push_back({ports.emplace_back(graph_.port_count++), slot});
    }
    for (const auto& [value, slot, offset] : plan.placements) {
      LocationOf(value) = {ports[slot], offset};
    }
    pass.program = std::make_shared<Program>(std::move(calls), graph_.values, locations_, ports);
    return pass;
  }

  static constexpr int kUnwanted = -1;

  const TraceOptions& options_;
  Trace trace_;
  Graph graph_;
  std::vector<Location> locations_;  // By value.
  absl::flat_hash_map<std::shared_ptr<TapeNode>, int> argument_leaves_;
};

}  // namespace

std::shared_ptr<const Graph> TraceGraph(TracedFunction function, std::span<const NDArray> arguments,
                                        const TraceOptions& options) {
  const std::shared_ptr<Graph> graph(new Graph(GraphBuilder(options).Build(function, arguments)),
                                     [](Graph* spent) {
                                       spent->census_entry.Leave(*spent);
                                       delete spent;
                                     });
  graph->arenas = options.arenas;
  graph->label = {
      .scope = CurrentScope(), .name = SharedText::Static("graph"), .where = options.where};
  if (graph->device) {
    DeviceState& device = StateOf(*graph->device);
    graph->census_entry.Enter(device.runtime.census, *graph, device);
  }
  return graph;
}

}  // namespace tally::internal
