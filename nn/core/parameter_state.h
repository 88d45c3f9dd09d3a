#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "tally/base/label.h"
#include "tally/imperative/autograd/tape.h"
#include "tally/nn/parameter.h"

namespace tally::internal {

struct ParameterState : std::enable_shared_from_this<ParameterState> {
  bool Fits(const Shape& shape) const;

  // Names it, rows included, and creates the values if it has an initializer.
  void Place(const Device& on, const Label& place, RandomKey values_key);

  void SetFrozen(bool to);

  Label label;        // The role is kParameter, or kState for values that are not trained.
  Shape known_sizes;  // -1 where any size will do.
  std::optional<nn::Initializer> initializer;  // Empty if the values wait for Materialize.
  bool in_block = false;                       // Whether some block's path names it.

  // Set by Place.
  std::optional<Device> device;
  RandomKey key;

  // Several threads may make a block's first call at once.
  std::mutex materialize_mutex;
  std::atomic<bool> has_value = false;
  NDArray value;
  Generation generation;  // It advances when the parameter gets or loses its value.

  Guarded<bool> frozen;
  TapeLink leaf;  // Holds the gradient. `value` links to it unless it is frozen.
};

// Whether it has a value. Unlike has_value it guards no trace, so the caller must go on to give it
// one.
inline bool IsMaterialized(const nn::Parameter& parameter) { return StateOf(parameter).has_value; }

}  // namespace tally::internal
