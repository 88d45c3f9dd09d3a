#include "tally/storage/lane.h"

#include <utility>

#include "tally/base/context.h"

namespace tally {

Lane::Lane(int lane) : previous_(std::exchange(internal::context.lane, lane)) {}

Lane::~Lane() { internal::context.lane = previous_; }

}  // namespace tally
