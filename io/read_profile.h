#pragma once

#include <filesystem>

#include "tally/profiler/report/profile.h"

namespace tally::internal {

// Reads what WriteProfile wrote. Throws IoError, with the file and the cause, for anything else.
Profile ReadProfile(const std::filesystem::path& path);

}  // namespace tally::internal
