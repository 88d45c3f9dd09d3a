// Which cores a thread runs on.
#pragma once

namespace tally::internal {

// The core that this thread is on now, or -1.
int CurrentCore();

// Moves this thread off `core`, if it is on it and may use another. Linux often wakes a thread on
// the core of its waker, and in a virtual machine can leave both there for seconds while other
// cores idle. The thread is not pinned: afterwards it may run wherever it could before.
void AvoidCore(int core);

// With OMP_PROC_BIND set, the OpenMP runtime that oneDNN brings ties the main thread to one core as
// it loads, and every later thread inherits that. This gives the calling thread the others back.
void UndoOpenMpBinding();

}  // namespace tally::internal
