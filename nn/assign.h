#pragma once

#include <map>
#include <span>
#include <string>

#include "tally/nn/parameter.h"

namespace tally::internal {

// Copies each value into the parameter with its key, in place; one without a shape takes the
// value's. If keys or shapes do not match, it lists every mismatch after `who` and changes nothing.
void AssignAll(std::span<const nn::NamedParameter> parameters,
               const std::map<std::string, NDArray>& values, const std::string& who);

}  // namespace tally::internal
