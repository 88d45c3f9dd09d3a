#pragma once

#include <cstddef>
#include <functional>

namespace tally {

// A last chance before OutOfMemory, on the thread whose request cannot be met. It may drop arrays,
// or wait for other threads that do, but must call no operator. If it returns true, the request is
// tried again, and if that fails it is called with the next `attempt`. The first is 0.
using MemoryPressureHandler = std::function<bool(size_t requested_bytes, int attempt)>;

}  // namespace tally
