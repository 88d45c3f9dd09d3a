// Runs a Graph: binds its ports, pushes its program, and puts it on the tape as one node.

#include <algorithm>
#include <utility>

#include "tally/base/recycled_hash.h"
#include "tally/graph/run/graph.h"
#include "tally/imperative/autograd/backprop.h"
#include "tally/imperative/builtin/basic_ops.h"

namespace tally::internal {
namespace {

using Ports = RecycledVector<NDArray>;

NDArray Allocate(DeviceState& device, const Slot& slot, size_t bytes) {
  return BytesOf(device, device.NewBuffer(bytes, slot.label, slot.parts), slot.label.name);
}

// At the size that the function's other graphs use, if there is room for that.
NDArray AllocateShared(DeviceState& device, const Slot& arena, std::atomic<size_t>& shared_bytes) {
  if (const size_t bytes = shared_bytes; bytes > arena.bytes) {
    try {
      return Allocate(device, arena, bytes);
    } catch (const OutOfMemory&) {
      shared_bytes = 0;
    }
  }
  NDArray memory = Allocate(device, arena, arena.bytes);
  shared_bytes = arena.bytes;
  return memory;
}

// `shared_bytes` is null for a pass whose arena is held after it.
void BindSlots(DeviceState& device, const Graph::Pass& pass, std::atomic<size_t>* shared_bytes,
               Ports& ports) {
  for (const auto& [port, slot] : pass.slots) {
    ports[port] = slot.parts && shared_bytes != nullptr
                      ? AllocateShared(device, slot, *shared_bytes)
                      : Allocate(device, slot, slot.bytes);
  }
}

// The node's inputs are the graph's gradients, and it saves ports under their numbers.
class GraphRule final : public GradientRule {
 public:
  explicit GraphRule(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  std::string_view name() const override { return "graph"; }

  bool Connects(int output, int input) const override {
    return graph_->gradients[input].reached_from[output];
  }

  void Gradient(Backprop& backprop) const override {
    const Graph& graph = *graph_;
    DeviceState& device = StateOf(*graph.device);
    Ports ports(graph.port_count);
    const RecycledVector<int> heads = BindHeadGradients(device, backprop, ports);
    std::erase_if(backprop.saved(), [&](const SavedArray& saved) {
      return std::ranges::any_of(graph.forward.slots, [&](const Graph::Memory& memory) {
        return memory.port == saved.index && !memory.slot.kept;
      });
    });
    for (const SavedArray& saved : backprop.saved()) ports[saved.index] = saved.array;
    BindSlots(device, graph.backward, &graph.arenas->backward_bytes, ports);

    RecycledVector<int> unclaimed;
    for (int i = 0; i < std::ssize(graph.gradients); ++i) {
      const Graph::Gradient& gradient = graph.gradients[i];
      const bool reached = std::ranges::any_of(heads, [&](int head) { return Connects(head, i); });
      const NDArray* target = reached ? backprop.Claim(i, gradient.spec) : nullptr;
      if (reached && target == nullptr) unclaimed.push_back(i);
      ports[gradient.port] =
          target != nullptr ? *target : NewArray(device, gradient.spec, LabelFor(name(), {}));
    }
    graph.backward.program->Run(device, ports);
    for (const int i : unclaimed) backprop.Set(i, std::move(ports[graph.gradients[i].port]));
  }

 private:
  // Returns the recorded outputs that have a gradient. The others get zeros.
  RecycledVector<int> BindHeadGradients(DeviceState& device, Backprop& backprop,
                                        Ports& ports) const {
    RecycledVector<int> heads;
    int recorded = 0;
    for (const Graph::Output& output : graph_->outputs) {
      if (!output.head_port) continue;
      const TensorSpec spec = output.view.spec.Compacted();
      const NDArray given = std::move(backprop.OutputGradient(recorded));
      if (given.defined()) heads.push_back(recorded);
      ++recorded;
      NDArray& port = ports[*output.head_port];
      if (!given.defined()) {
        port = Filled(device, spec, 0, {});
      } else if (SpecOf(given).SameLayout(spec)) {
        port = given;
      } else {
        port = NewArray(device, spec, LabelFor(name(), {}));
        Invoke(CopyOp(spec.dtype), {given}, {}, {.targets = {&port, 1}});
      }
    }
    return heads;
  }

  std::shared_ptr<const Graph> graph_;
};

void PutOnTape(const std::shared_ptr<const Graph>& graph, std::span<const NDArray> arguments,
               const Ports& ports, std::span<const NDArray> outputs) {
  auto node = MakeRecycled<TapeNode>();
  node->label = graph->node_label;
  node->time = NextTapeTime(StateOf(*graph->device).runtime);
  node->rule = MakeRecycled<GraphRule>(graph);
  for (const Graph::Gradient& gradient : graph->gradients) {
    node->inputs.push_back(gradient.argument < 0 ? gradient.leaf
                                                 : StateOf(arguments[gradient.argument]).link);
  }
  RecycledVector<bool> saved(ports.size());
  for (const Graph::Memory& memory : graph->forward.slots) saved[memory.port] = true;
  for (const Program::PortUse& use : graph->backward.program->uses()) saved[use.port] = true;
  for (int port = 0; port < std::ssize(ports); ++port) {
    if (!saved[port] || !ports[port].defined()) continue;
    node->saved.push_back({.index = port,
                           .array = ports[port].Detach(),
                           .version = StateOf(ports[port]).buffer->version()});
  }
  Arrays recorded;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (graph->outputs[i].head_port) recorded.push_back(outputs[i]);
  }
  FinishNode(node, recorded);
}

bool WritesToAnAlias(const Program& program, const Ports& ports) {
  RecycledMap<const Buffer*, Use> seen(program.uses().size());
  return std::ranges::any_of(program.uses(), [&](const Program::PortUse& use) {
    if (!ports[use.port].defined()) return false;
    const auto [other, added] = seen.try_emplace(StateOf(ports[use.port]).buffer.get(), use.use);
    return !added && (Writes(use.use) || Writes(other->second));
  });
}

void RepeatSlotChanges(const Graph& graph, std::span<const NDArray> arguments) {
  if (graph.slot_changes.empty()) return;
  const uint64_t now = NextTapeTime(StateOf(*graph.device).runtime);
  for (auto [slot, before, status, reached] : graph.slot_changes) {
    for (const Graph::ArgumentGradient& gradient : graph.argument_gradients) {
      if (gradient.stand_in == slot) slot = SlotOf(arguments[gradient.argument]);
    }
    slot->status = status;
    if (reached) slot->reached_at = now;
  }
}

void MarkAsArguments(const Graph& graph, std::span<const NDArray> arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    Buffer& buffer = *StateOf(arguments[i]).buffer;
    Label label = buffer.label();
    if (std::exchange(label.role, Role::kParameter) == Role::kParameter) continue;
    label.name = graph.argument_names[i];
    label.suffix = {};
    buffer.SetGluonLabel(label);
  }
}

NDArray OutputIn(const NDArray& memory, const Graph::Output& output) {
  const ArrayState& base = StateOf(memory);
  auto state = MakeRecycled<ArrayState>(*base.device, base.buffer, base.offset + output.view.offset,
                                        output.view.spec, output.name);
  state->OpenWindow();
  return NDArray(std::move(state));
}

}  // namespace

std::optional<std::vector<NDArray>> ReplayGraph(const std::shared_ptr<const Graph>& graph,
                                                std::span<const NDArray> arguments) {
  if (!graph->device) return std::vector<NDArray>();
  DeviceState& device = StateOf(*graph->device);
  const bool recorded = !graph->gradients.empty();
  for (const Graph::Gradient& gradient : graph->gradients) {
    if (gradient.argument >= 0) RequireCurrentHistory(StateOf(arguments[gradient.argument]));
  }

  Ports ports(graph->port_count);
  std::ranges::copy(arguments, ports.begin());
  for (const auto& [port, bytes] : graph->externals) ports[port] = bytes;
  for (const Graph::ArgumentGradient& gradient : graph->argument_gradients) {
    ports[gradient.port] = arguments[gradient.argument].grad();
  }
  if (WritesToAnAlias(*graph->forward.program, ports)) return std::nullopt;
  BindSlots(device, graph->forward, recorded ? nullptr : &graph->arenas->forward_bytes, ports);
  for (const auto& [port, slot] : graph->results) ports[port] = Allocate(device, slot, slot.bytes);

  graph->forward.program->Run(device, ports);
  RepeatSlotChanges(*graph, arguments);
  MarkAsArguments(*graph, arguments);
  std::vector<NDArray> outputs;
  outputs.reserve(graph->outputs.size());
  for (const Graph::Output& output : graph->outputs) {
    outputs.push_back(OutputIn(ports[output.port], output));
  }
  if (recorded) PutOnTape(graph, arguments, ports, outputs);
  return outputs;
}

}  // namespace tally::internal
