#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "tally/base/label.h"
#include "tally/nn/parameter.h"

namespace tally::internal {

struct ParameterState {
  struct Declaration {
    Shape shape;
    nn::Initializer initializer;
  };

  // Names it, rows included, and creates the values if it was declared with a shape.
  void Place(const Device& on, const Label& place, RandomKey values_key);

  Label label;  // The role is kParameter, or kState for values that are not trained.
  std::optional<Declaration> declaration;
  bool in_block = false;  // Whether some block's path names it.

  // Set by Place.
  std::optional<Device> device;
  RandomKey key;

  // Several threads may make a block's first call at once.
  std::mutex materialize_mutex;
  std::atomic<bool> has_value = false;
  NDArray value;
};

}  // namespace tally::internal
