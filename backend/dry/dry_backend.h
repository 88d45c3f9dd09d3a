#pragma once

#include <memory>

#include "tally/backend/backend.h"

namespace tally::internal {

// Stands in for the backend of `target` in a dry run: it has any amount of memory, none of it real,
// and does nothing.
std::unique_ptr<Backend> MakeDryBackend(const Target& target);

}  // namespace tally::internal
