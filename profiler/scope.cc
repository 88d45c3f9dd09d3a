#include "tally/profiler/scope.h"

#include <new>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/heap.h"
#include "tally/base/owner_label.h"
#include "tally/base/recycled.h"

namespace tally {
namespace internal {

// A guard frees the current path and not its own, so none dangles if guards end out of order.
ScopeGuard::ScopeGuard(SharedText path)
    : previous_(std::exchange(context.scope,
                              new(SpareBlocks::Take(sizeof path)) SharedText(std::move(path)))) {}

ScopeGuard::~ScopeGuard() {
  if (SharedText* path = std::exchange(context.scope, previous_)) {
    path->~SharedText();
    SpareBlocks::Give(path, sizeof *path);
  }
}

}  // namespace internal

ProfilerScope::ProfilerScope(std::string_view name)
    : guard_(internal::WithHeapErrors([&] {
        return internal::SharedText(internal::JoinScope(internal::CurrentScope().view(), name));
      })) {}

}  // namespace tally
