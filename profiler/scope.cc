#include "tally/profiler/scope.h"

#include <cstddef>
#include <new>
#include <utility>

#include "tally/base/label.h"

namespace tally {
namespace internal {
namespace {

// Never destroyed, because static objects may use it after the main thread's destructors have run.
// It holds nothing once the last guard is gone.
SharedText& ThisThreadsScope() {
  alignas(SharedText) thread_local std::byte storage[sizeof(SharedText)];
  thread_local SharedText* const kScope = new (storage) SharedText();
  return *kScope;
}

}  // namespace

const SharedText& CurrentScope() { return ThisThreadsScope(); }

ScopeGuard::ScopeGuard(SharedText path)
    : previous_(std::exchange(ThisThreadsScope(), std::move(path))) {}

ScopeGuard::~ScopeGuard() { ThisThreadsScope() = std::move(previous_); }

}  // namespace internal

ProfilerScope::ProfilerScope(std::string_view name)
    : guard_(internal::SharedText(internal::JoinScope(internal::CurrentScope().view(), name))) {}

}  // namespace tally
