#include "tally/profiler/scope.h"

#include <utility>

#include "tally/base/label.h"

namespace tally {
namespace internal {
namespace {

thread_local SharedText current_scope;

}  // namespace

const SharedText& CurrentScope() { return current_scope; }

ScopeGuard::ScopeGuard(SharedText path)
    : previous_(std::exchange(current_scope, std::move(path))) {}

ScopeGuard::~ScopeGuard() { current_scope = std::move(previous_); }

}  // namespace internal

ProfilerScope::ProfilerScope(std::string_view name)
    : guard_(internal::SharedText(internal::JoinScope(internal::CurrentScope().view(), name))) {}

}  // namespace tally
