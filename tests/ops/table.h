// The operator table as a whole.
#pragma once

#include "absl/functional/function_ref.h"
#include "tests/ops/case.h"

namespace tally::testing {

Table WholeTable();

// A failure or an exception is reported under the row's name.
void ForEachCase(absl::FunctionRef<void(const Case&)> check);

}  // namespace tally::testing
