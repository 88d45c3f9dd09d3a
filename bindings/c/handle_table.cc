#include "bindings/c/handle_table.h"

#include <array>
#include <mutex>
#include <set>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "tally/base/message.h"

namespace tally::internal {
namespace {

// A handle is its kind above a serial number, so even a released one can be explained.
constexpr int kSerialBits = 60;
constexpr std::array<std::string_view, 5> kKindNames = {"", "runtime", "array", "net", "optimizer"};

uint64_t SerialOf(TallyHandle handle) { return handle & ((uint64_t{1} << kSerialBits) - 1); }
HandleKind KindOf(TallyHandle handle) { return static_cast<HandleKind>(handle >> kSerialBits); }
std::string_view NameOf(HandleKind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

struct HandleScope {
  HandleScope* outer = nullptr;
  std::set<uint64_t> serials;  // Under the table's mutex: any thread may release a handle.
};

struct HandleTable {
  struct Entry {
    HandleKind kind;
    std::shared_ptr<void> object;
    HandleScope* scope;
  };

  Entry& Find(TallyHandle handle) {
    const uint64_t serial = SerialOf(handle);
    const HandleKind kind = KindOf(handle);
    const auto found = entries.find(serial);
    if (found != entries.end() && found->second.kind == kind) return found->second;
    if (found != entries.end() || serial == 0 || serial > last_serial ||
        kind < HandleKind::kRuntime || kind > HandleKind::kOptimizer) {
      Reject<InvalidHandle>(handle, " is not a handle");
    }
    Reject<InvalidHandle>("this ", NameOf(kind), " has been released, by a call or by its scope");
  }

  // The caller drops the result after unlocking, since a runtime's destructor waits for kernels.
  [[nodiscard]] std::shared_ptr<void> Take(uint64_t serial) {
    Entry entry = std::move(entries.extract(serial).mapped());
    if (entry.scope != nullptr) entry.scope->serials.erase(serial);
    return std::move(entry.object);
  }

  std::mutex mutex;
  std::unordered_map<uint64_t, Entry> entries;  // By serial number.
  uint64_t last_serial = 0;
};

// Never destroyed: a collector's thread may release handles while the process exits.
HandleTable& Table() {
  static auto& table = *new HandleTable;
  return table;
}

// Owned, but a plain pointer, so that a handle can be made after the thread's destructors have run.
thread_local HandleScope* innermost_scope = nullptr;

HandleScope& InnermostScope() {
  if (innermost_scope == nullptr) Reject("this thread is in no scope");
  return *innermost_scope;
}

struct ScopesOfThread {
  ~ScopesOfThread() {
    while (innermost_scope != nullptr) ExitHandleScope();
  }
};

}  // namespace

TallyHandle AddHandle(HandleKind kind, const std::shared_ptr<void>& object) {
  HandleTable& table = Table();
  const std::scoped_lock lock(table.mutex);
  const uint64_t serial = ++table.last_serial;
  table.entries.try_emplace(serial, HandleTable::Entry{kind, object, innermost_scope});
  absl::Cleanup undo = [&] { table.entries.erase(serial); };
  if (innermost_scope != nullptr) innermost_scope->serials.insert(serial);
  std::move(undo).Cancel();
  return (static_cast<uint64_t>(kind) << kSerialBits) | serial;
}

TallyHandle CopyHandle(TallyHandle handle) {
  return AddHandle(KindOf(handle), FindHandle(KindOf(handle), handle));
}

std::shared_ptr<void> FindHandle(HandleKind kind, TallyHandle handle) {
  const std::scoped_lock lock(Table().mutex);
  const HandleTable::Entry& entry = Table().Find(handle);
  if (entry.kind != kind) {
    Reject<InvalidHandle>("this ", NameOf(entry.kind), " is no ", NameOf(kind));
  }
  return entry.object;
}

void RemoveHandle(TallyHandle handle) {
  std::shared_ptr<void> object;
  const std::scoped_lock lock(Table().mutex);
  Table().Find(handle);
  object = Table().Take(SerialOf(handle));
}

void EnterHandleScope() {
  thread_local const ScopesOfThread kScopes;
  innermost_scope = new HandleScope{.outer = innermost_scope};
}

void ExitHandleScope() {
  const std::unique_ptr<HandleScope> scope(&InnermostScope());
  innermost_scope = scope->outer;
  while (true) {
    std::shared_ptr<void> object;
    const std::scoped_lock lock(Table().mutex);
    if (scope->serials.empty()) return;
    object = Table().Take(*scope->serials.rbegin());
  }
}

void MoveHandleOut(TallyHandle handle) {
  const std::scoped_lock lock(Table().mutex);
  HandleTable::Entry& entry = Table().Find(handle);
  HandleScope& scope = InnermostScope();
  if (entry.scope != &scope) {
    Reject("this ", NameOf(entry.kind), " does not belong to the thread's innermost scope");
  }
  auto member = scope.serials.extract(SerialOf(handle));
  entry.scope = scope.outer;
  if (scope.outer != nullptr) scope.outer->serials.insert(std::move(member));
}

}  // namespace tally::internal
