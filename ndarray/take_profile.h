#pragma once

#include "tally/ndarray/profiler.h"
#include "tally/profiler/report/profile.h"

namespace tally::internal {

// What WriteJson and WriteHtml would write now. Its savings are those that follow from the books,
// and it has no `batch` and no `note`. The timeline needs a Start before the work.
Profile TakeProfile(const Profiler& profiler);

}  // namespace tally::internal
