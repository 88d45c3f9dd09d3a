#pragma once

#include "tally/profiler/history.h"
#include "tally/profiler/report/profile.h"

namespace tally::internal {

// Gives `device` its timeline, owners and lifetimes. Their sizes are bounded, however long the
// history is.
void AddTimeline(const Recording& recording, Profile::Device& device);

}  // namespace tally::internal
