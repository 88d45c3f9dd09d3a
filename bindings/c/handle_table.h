// The process's handles, and the scopes that they belong to. Thread-safe.
#pragma once

#include <memory>

#include "tally/base/error.h"
#include "tally/c_api.h"

namespace tally::internal {

class InvalidHandle : public Error {
 public:
  using Error::Error;
};

enum class HandleKind { kRuntime = 1, kArray, kNet, kOptimizer };

// These put the new handle in this thread's innermost scope.
TallyHandle AddHandle(HandleKind kind, const std::shared_ptr<void>& object);
TallyHandle CopyHandle(TallyHandle handle);

// The result keeps the object alive, whatever becomes of the handle.
std::shared_ptr<void> FindHandle(HandleKind kind, TallyHandle handle);
void RemoveHandle(TallyHandle handle);

void EnterHandleScope();
void ExitHandleScope();
void MoveHandleOut(TallyHandle handle);

}  // namespace tally::internal
