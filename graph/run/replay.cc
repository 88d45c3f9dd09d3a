// Runs a Graph, and puts the call on the tape as one node.

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tally/base/recycled_hash.h"
#include "tally/graph/trace/graph.h"
#include "tally/imperative/autograd/backprop.h"

namespace tally::internal {
namespace {

// Stands between a replay's node and one of its outputs, and holds the values that only this output
// needs. They are then freed with it if it is dropped, and checked only if Backward comes this way.
class OutputRule final : public GradientRule {
 public:
  std::string_view name() const override { return "graph"; }

  void Gradient(Backprop& backprop) const override {
    for (SavedArray lent : backprop.saved()) {
      lent.is_output = true;  // The mark by which GraphRule drops it again.
      backprop.link(0).node->saved.push_back(std::move(lent));
    }
    backprop.Set(0, std::move(backprop.OutputGradient()));
  }
  void RecordedGradient(Backprop& backprop) const override { Gradient(backprop); }
};

// The node of a recorded replay. It saves each value under its number in the graph. Its inputs are
// the sources of the graph's tape.
class GraphRule final : public GradientRule {
 public:
  explicit GraphRule(std::shared_ptr<const Graph> graph) : graph_(std::move(graph)) {}

  std::string_view name() const override { return "graph"; }

  RecycledVector<bool> InputsReachedFrom(std::span<const int> outputs) const override {
    return graph_->tape->SourcesReachedFrom(outputs);
  }

  void Gradient(Backprop& backprop) const override {
    SavedArrays& saved = backprop.saved();
    std::erase_if(saved, [](const SavedArray& one) { return one.index == kNoId; });  // Plan::held.
    BackwardCase key{.donated = RecycledVector<bool>(graph_->tape->owners().size())};
    Program::Buffers buffers(key.donated.size());
    const absl::Cleanup put_back = [&] {
      std::erase_if(saved, [](const SavedArray& one) { return one.is_output; });
      if (backprop.retain_graph()) return;
      for (SavedArray& one : saved) one.array = std::move(buffers[one.index]);
    };
    for (SavedArray& one : saved) {
      buffers[one.index] = backprop.retain_graph() ? one.array : std::move(one.array);
      key.donated[one.index] = IsSoleOwner(buffers[one.index]);
    }
    AddGradients(backprop, key, buffers);

    const std::shared_ptr<const BackwardGraph> backward = graph_->tape->GraphFor(key);
    for (const OutsideInput& input : backward->outside) buffers.push_back(input.Get());
    Arrays results;
    backward->program->Run(
        StateOf(*graph_->device), buffers, graph_->family->backward_arena_bytes, [&] {
          for (size_t i = 0; i < backward->returned.size(); ++i) {
            results.push_back(backward->program->Result(i, buffers, graph_->tape->label().name));
          }
        });
    backward->guards.ApplyEffects();
    // What was saved goes last, oldest first. The order decides which chunks are reused next.
    buffers.resize(key.donated.size());
    std::ranges::fill(std::views::reverse(buffers), NDArray());
    for (size_t i = 0; i < results.size(); ++i) {
      backprop.Set(backward->returned[i], std::move(results[i]));
    }
  }

  // A backward program has no history, so the pass goes through a copy of the graph's own tape.
  void RecordedGradient(Backprop& backprop) const override {
    const SavedArrays values = backprop.saved();
    std::erase_if(backprop.saved(), [](const SavedArray& one) { return one.is_output; });
    std::vector<int> heads;
    for (int i = 0; i < backprop.output_count(); ++i) {
      if (backprop.OutputGradient(i).defined()) heads.push_back(i);
    }
    std::vector<TapeLink> sources(graph_->tape->sources().size());
    for (int i = 0; i < std::ssize(sources); ++i) sources[i] = backprop.link(i);
    const TracedTape::Copy copy = graph_->tape->CopyFor(heads, sources, values);
    GradientSums& sums = backprop.sums();
    sums.FindPaths(copy.nodes);
    for (size_t i = 0; i < heads.size(); ++i) {
      if (!sums.Wants(copy.heads[i])) continue;
      sums.Add(copy.heads[i], std::move(backprop.OutputGradient(heads[i])));
    }
    Propagate(copy.nodes, sums, /*retain_graph=*/true);
  }

 private:
  // Completes `key`, and appends the gradients that it lists to `buffers`.
  void AddGradients(Backprop& backprop, BackwardCase& key, Program::Buffers& buffers) const {
    using enum BackwardCase::Gradient::Kind;
    RecycledSet<const Buffer*> in_use;
    for (const NDArray& array : buffers) {
      if (array.defined()) in_use.insert(StateOf(array).buffer.get());
    }
    SmallVector<int, 4> heads;
    for (int i = backprop.output_count(); i-- > 0;) {
      const NDArray& gradient = backprop.OutputGradient(i);
      if (!gradient.defined()) continue;
      heads.push_back(i);
      in_use.insert(StateOf(gradient).buffer.get());
    }
    const auto arrived = [&](NDArray gradient) -> BackwardCase::Gradient {
      if (!gradient.defined()) return {};
      const NDArray& added = buffers.emplace_back(std::move(gradient));
      return {IsSoleOwner(added) ? kDonated : kBorrowed, SpecOf(added)};
    };

    GradientSums& sums = backprop.sums();
    const RecycledVector<bool> reached = InputsReachedFrom(heads);
    key.sources.resize(reached.size());
    for (int i = 0; i < std::ssize(reached); ++i) {
      if (!reached[i]) continue;
      const TapeLink& link = backprop.link(i);
      // The program may write to a leaf's gradient only if that is not among its inputs already.
      // Otherwise it returns the gradient, and Set writes it.
      const NDArray* target = sums.TargetOf(link);
      if (target == nullptr) {
        key.sources[i] = arrived(sums.Take(link));
      } else if (in_use.insert(StateOf(*target).buffer.get()).second) {
        const TensorSpec& spec = SpecOf(buffers.emplace_back(*target));
        key.sources[i] = {sums.Claim(link, spec) != nullptr ? kOverwrite : kAccumulate, spec};
      }
    }
    for (int i = 0; i < backprop.output_count(); ++i) {
      key.heads.push_back(arrived(std::move(backprop.OutputGradient(i))));
    }
  }

  std::shared_ptr<const Graph> graph_;
};

void RecordReplay(const std::shared_ptr<const Graph>& graph, std::span<const NDArray> arguments,
                  const Program::Buffers& buffers, std::span<const NDArray> outputs) {
  auto node = MakeRecycled<TapeNode>();
  node->label = graph->tape->label();
  node->time = NextTapeTime(StateOf(*graph->device).runtime);
  node->rule = MakeRecycled<GraphRule>(graph);
  for (const auto& [link, argument] : graph->tape->sources()) {
    node->inputs.push_back(argument == kNoId ? link : LinkOf(arguments[argument]));
  }
  Arrays recorded;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (graph->outputs[i].recorded) recorded.push_back(outputs[i]);
  }
  const auto save = [](const NDArray& array, int index) -> SavedArray {
    return {.index = index, .array = array.Detach(), .version = StateOf(array).buffer->version()};
  };
  const Program& program = *graph->forward;
  RecycledVector<SavedArrays> by_output(recorded.size());
  for (int i = 0; const int owner : graph->tape->owners()) {
    const NDArray& array = program.BufferOf(program.ir().saved()[i], buffers);
    (owner == kNoId ? node->saved : by_output[owner]).push_back(save(array, i++));
  }
  for (const int buffer : program.plan().held) node->saved.push_back(save(buffers[buffer], kNoId));
  FinishNode(node, recorded);

  for (size_t i = 0; i < recorded.size(); ++i) {
    if (!by_output[i].empty()) {
      const auto own = StartNode(MakeRecycled<OutputRule>(), {&recorded[i], 1}, node->label);
      own->saved = std::move(by_output[i]);
      FinishNode(own, {&recorded[i], 1});
    }
    if (!graph->tape->FeedsAnotherHead(i)) continue;
    const TapeLink link = LinkOf(recorded[i]);
    link.node->outputs[link.output].bypass = Bypass::kByGraph;
  }
}

void RepeatEffects(const Graph& graph, std::span<const NDArray> arguments) {
  graph.guards.ApplyEffects();
  for (const OutsideInput& input : graph.outside) {
    if (input.consumed) input.slot->Forget();
  }
  for (const auto& [argument, reached, used] : graph.argument_gradients) {
    if (!reached) continue;
    GradientSlot& slot = *SlotOf(arguments[argument]);
    slot.Complete();
    slot.reached_at = NextTapeTime(StateOf(*graph.device).runtime);
  }
}

void NoteArguments(std::span<const NDArray> arguments) {
  const Usage::Kind kind = arguments.size() == 1 ? Usage::kOnlyArgument : Usage::kArgument;
  for (int i = 0; i < std::ssize(arguments); ++i)
    StateOf(arguments[i]).buffer->NoteUsage({kind, i});
}

}  // namespace

bool ReplayGraph(const std::shared_ptr<const Graph>& graph, std::span<const NDArray> arguments,
                 std::span<NDArray> outputs) {
  if (!graph->device) {
    graph->guards.ApplyEffects();
    return true;
  }
  DeviceState& device = StateOf(*graph->device);
  const Program& program = *graph->forward;
  if (graph->tape) {
    for (const auto& [link, argument] : graph->tape->sources()) {
      if (argument == kNoId) continue;
      RequireCurrentHistory(StateOf(arguments[argument]));
      RequireSameTrace(NodeOf(arguments[argument]));
    }
  }

  Program::Buffers buffers;
  buffers.reserve(program.plan().input_count + program.plan().allocations.size());
  buffers.assign(arguments.begin(), arguments.end());
  for (const Graph::ArgumentGradient& gradient : graph->argument_gradients) {
    buffers.push_back(gradient.used ? arguments[gradient.argument].grad() : NDArray());
  }
  for (const OutsideInput& input : graph->outside) buffers.push_back(input.Get());
  if (program.WritesToAnAlias(buffers, graph->outside.size())) return false;

  for (const auto& [array, slot, consumed, used] : graph->outside) {
    if (!consumed || used || !slot->HasMemory()) continue;
    slot->Forget();
    slot->fresh.Set(false);  // In case the replay is refused.
  }
  program.RequireRoom(device);
  GraphFamily& family = *graph->family;
  program.Run(device, buffers, graph->tape ? family.recorded_arena_bytes : family.arena_bytes, [&] {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Graph::Output& output = graph->outputs[i];
      outputs[i] = output.argument != kNoId ? arguments[output.argument]
                                            : program.Result(i, buffers, output.name);
    }
  });
  RepeatEffects(*graph, arguments);
  NoteArguments(arguments);
  if (graph->tape) RecordReplay(graph, arguments, buffers, outputs);
  return true;
}

}  // namespace tally::internal
