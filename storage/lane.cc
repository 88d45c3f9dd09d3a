#include "tally/storage/lane.h"

#include <utility>

namespace tally {
namespace {

thread_local int current_lane = 0;

}  // namespace

Lane::Lane(int lane) : previous_(std::exchange(current_lane, lane)) {}

Lane::~Lane() { current_lane = previous_; }

int internal::CurrentLane() { return current_lane; }

}  // namespace tally
