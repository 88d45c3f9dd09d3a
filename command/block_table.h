#pragma once

#include <span>
#include <string>

#include "tally/profiler/report/profile.h"

namespace tally::command {

// As Profiler::Table, but short for a model of any size: equal layers share their lines, and small
// blocks count only in the block around them.
std::string BlockTable(std::span<const internal::Profile::Row> rows);

}  // namespace tally::command
