// Steers the operator new in heap_failure_test.cc, which builds with sanitizers do not have.
#pragma once

#include <cstdint>

namespace tally::testing {

// Both count down with each request of this thread.
inline thread_local int64_t requests_granted = INT64_MAX;  // All later ones fail.
inline thread_local int64_t requests_to_lapse = -1;  // The one that finds this at 0 fails alone.

}  // namespace tally::testing
