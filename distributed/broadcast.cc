#include "tally/distributed/broadcast.h"

#include <optional>
#include <utility>
#include <vector>

#include "tally/base/message.h"
#include "tally/imperative/invoke.h"
#include "tally/nn/core/block_tree.h"

namespace tally::internal {
namespace {

template <typename Plain>
Plain FromRankZero(Group& group, std::string what, Plain own) {
  group.Broadcast(std::move(what), std::as_writable_bytes(std::span(&own, 1))).get();
  return own;
}

}  // namespace

void BroadcastParameter(Group& group, const nn::Parameter& parameter) {
  struct Origin {
    RandomKey key;
    std::optional<Shape> shape;
  };
  ParameterState& state = StateOf(parameter);
  Origin origin{state.key};
  if (state.has_value) origin.shape = state.value.shape();
  origin = FromRankZero(group, Message("replicating ", state.label.Path(), " ", state.known_sizes),
                        origin);
  state.key = origin.key;
  if (origin.shape) parameter.Materialize(*origin.shape, nn::Constant(0));
  if (!state.has_value || StateOf(state.value).device->runtime.options.dry_run) return;

  std::vector<float> values = group.rank() == 0
                                  ? state.value.ToVector<float>()
                                  : std::vector<float>(state.value.shape().num_elements());
  group
      .Broadcast(Message("copying the values of ", state.label.Path(), " ", state.value.shape()),
                 std::as_writable_bytes(std::span(values)))
      .get();
  Upload(state.value, values.data());
}

void BroadcastRandomState(Group& group, std::string what, RandomSource& random) {
  random.Restore(FromRankZero(group, std::move(what), random.Peek()));
}

}  // namespace tally::internal
