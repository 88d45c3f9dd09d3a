// A replay skips the host code that made its graph. So whatever such code branches on or changes is
// kept in the two types below. A trace notes what was read as a guard, which a replay checks, and
// what was written as an effect, which a replay repeats.
#pragma once

#include <atomic>
#include <bit>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "tally/base/context.h"

namespace tally::internal {

struct GuardCell {
  static constexpr uint64_t kDestroyed = UINT64_MAX;

  std::atomic<uint64_t> value;
  const bool only_rises;
};

// What a trace has assumed of the host's state, and what it would have done to it.
class Guards {
 public:
  bool Hold() const;
  bool CanHoldAgain() const;
  void ApplyEffects() const;

  bool HasEffects() const { return !writes_.empty() || !actions_.empty(); }
  bool Mention(const void* subject) const { return conditions_.contains(subject); }

  // Roughly. An entry of a hash table also takes a node and a bucket.
  size_t HostBytes() const {
    return (reads_.size() + writes_.size() + 2 * conditions_.size()) * 64;
  }

  // Forgets the objects that lived only during the trace.
  void DropLocals();

 private:
  friend class Tracer;

  struct Condition {
    std::weak_ptr<const void> subject;
    std::function<bool()> holds;
  };
  using CellValues = std::unordered_map<std::shared_ptr<GuardCell>, uint64_t>;

  CellValues reads_;
  CellValues writes_;
  std::unordered_map<const void*, Condition> conditions_;
  std::vector<std::function<void()>> actions_;
  bool single_use_ = false;
};

// While one lives, its thread is tracing. Nothing runs then, so nothing may change for good.
class Tracer {
 public:
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;

  uint64_t id() const { return id_; }  // From 1.
  Guards& guards() { return guards_; }

  // A write is seen only by this trace's later reads, which then need no guard.
  uint64_t Read(const std::shared_ptr<GuardCell>& cell);
  void Write(const std::shared_ptr<GuardCell>& cell, uint64_t value) {
    guards_.writes_[cell] = value;
  }

  // A guard on something that has no cell. Only the first for each `subject` counts, and `holds` is
  // called only while that lives.
  void Require(const std::shared_ptr<const void>& subject, std::function<bool()> holds);

  void OnEachReplay(std::function<void()> action) { guards_.actions_.push_back(std::move(action)); }

  // For a change that had to be real. The latest is undone first.
  void UndoAtEnd(std::function<void()> undo) { undo_.push_back(std::move(undo)); }

  // For host code that gives another result each time: the graph will serve this call alone.
  void MakeSingleUse() { guards_.single_use_ = true; }

 protected:
  explicit Tracer(uint64_t id);  // 0 begins a new trace, and any other continues that one.
  ~Tracer();

 private:
  const uint64_t id_;
  Guards guards_;
  std::vector<std::function<void()>> undo_;
  Override<Tracer*> installed_{context.tracer, this};
  Override<Context::BackwardPass> backward_{context.unfinished_backward,
                                            context.unfinished_backward};
};

// 0 unless this thread is tracing.
inline uint64_t CurrentTrace() {
  if (context.tracer != nullptr) [[unlikely]]
    return context.tracer->id();
  return 0;
}

// For a call whose effect on the host a replay could not repeat.
void RejectWhileTracing(std::string_view call);

// A flag or a pointer. A graph that has read it is valid whenever it has that value again.
template <typename T>
class Guarded {
 public:
  Guarded() = default;
  ~Guarded() { cell_->value = GuardCell::kDestroyed; }
  Guarded(const Guarded&) = delete;
  Guarded& operator=(const Guarded&) = delete;

  T Get() const {
    const uint64_t bits =
        context.tracer != nullptr ? context.tracer->Read(cell_) : cell_->value.load();
    return std::bit_cast<T>(static_cast<Bits>(bits));
  }

  void Set(T value) {
    const uint64_t bits = std::bit_cast<Bits>(value);
    if (context.tracer != nullptr) return context.tracer->Write(cell_, bits);
    cell_->value.store(bits, std::memory_order_release);
  }

 private:
  using Bits = std::conditional_t<std::is_pointer_v<T>, uintptr_t, uint8_t>;

  const std::shared_ptr<GuardCell> cell_ = std::make_shared<GuardCell>(0, false);
};

// Stands for all else about an object. A graph that depends on it is dropped when it advances, or
// when the object is destroyed.
class Generation {
 public:
  Generation() = default;
  ~Generation() { cell_->value = GuardCell::kDestroyed; }
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;

  void Guard() const {
    if (context.tracer != nullptr) context.tracer->Read(cell_);
  }

  // It takes effect at once, even while tracing.
  void Advance() { ++cell_->value; }

 private:
  const std::shared_ptr<GuardCell> cell_ = std::make_shared<GuardCell>(0, true);
};

}  // namespace tally::internal
