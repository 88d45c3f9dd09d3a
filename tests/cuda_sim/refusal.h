#pragma once

#include <string>

#include "tally/base/message.h"

namespace tally::sim {

// Thrown for a misuse. A call returns `status`; work on a stream loses its device with it.
struct Refusal {
  int status;
  std::string why;
};

template <typename... Parts>
void Require(bool condition, int status, const Parts&... why) {
  if (!condition) throw Refusal{status, internal::Message(why...)};
}

}  // namespace tally::sim
