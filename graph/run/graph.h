#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <source_location>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tally/graph/plan/plan.h"
#include "tally/graph/run/program.h"

namespace tally::internal {

using TracedFunction = absl::FunctionRef<std::vector<NDArray>(std::vector<NDArray>& arguments)>;

// The size of the arena that all graphs of one function ask for, so that the pool gives each the
// same chunk: that of the largest that has run.
struct SharedArenas {
  std::atomic<size_t> forward_bytes = 0;
  std::atomic<size_t> backward_bytes = 0;
};

// A traced function, planned and ready to replay. A run binds an array to each of its ports, of
// which the arguments are the first. It is immutable.
struct Graph {
  struct Memory {
    int port = 0;
    Slot slot;
  };
  struct Pass {
    std::shared_ptr<const Program> program;
    std::vector<Memory> slots;
  };
  struct External {
    int port = 0;
    NDArray bytes;
  };
  struct ArgumentGradient {  // The grad() of an argument that has one.
    int port = 0;
    int argument = 0;
    std::shared_ptr<GradientSlot> stand_in;
  };
  struct Output {
    int port = 0;
    ValueView view;
    SharedText name;
    std::optional<int> head_port;  // Of its gradient, if it is recorded.
  };
  struct Gradient {  // A result of the backward pass.
    int port = 0;
    TensorSpec spec;
    int argument = -1;  // Whose it is; or else that of `leaf`.
    TapeLink leaf;
    std::vector<bool> reached_from;  // By recorded output.
  };

  std::optional<Device> device;  // Empty if the function touches no array.
  uint64_t training_setup = 0;   // Its runtime's, at the trace.
  int port_count = 0;
  std::vector<Value> values;
  std::vector<SharedText> argument_names;  // As MXNet has them.
  std::vector<External> externals;
  std::vector<ArgumentGradient> argument_gradients;
  std::vector<Memory> results;  // What the outputs lie in, unless they are arguments or external.
  std::vector<Output> outputs;
  std::vector<SlotChange> slot_changes;
  Pass forward;

  // Only if some output is recorded. The graph is then one node on the tape.
  Pass backward;
  std::vector<Gradient> gradients;
  Label node_label;

  std::shared_ptr<SharedArenas> arenas;
  Label label;  // Of the graph itself, in a report of leaks.
  CensusEntry<Graph, &Census::graphs> census_entry;
};

struct TraceOptions {
  std::shared_ptr<SharedArenas> arenas;
  std::source_location where;  // Of the Capture or Hybridize.
  bool fuse = true;
};

// Runs `function` on placeholders, in this thread's mode and scope.
std::shared_ptr<const Graph> TraceGraph(TracedFunction function, std::span<const NDArray> arguments,
                                        const TraceOptions& options);

// `arguments` are laid out as those of the trace were. If it throws, nothing has run. It declines
// a call that would write to memory that it gets twice, which the trace took for two arrays.
std::optional<std::vector<NDArray>> ReplayGraph(const std::shared_ptr<const Graph>& graph,
                                                std::span<const NDArray> arguments);

// Throws InvalidArgument, with the first difference, unless both compute the same.
void RequireSameGraph(const Graph& cached, const Graph& fresh);

}  // namespace tally::internal
