#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "tally/base/guards.h"
#include "tally/base/message.h"
#include "tally/storage/pool.h"

namespace tally::internal {

// What a buffer has in place of memory if it was made while tracing.
struct Placeholder {
  uint64_t trace = 0;
  Label label;
};

// Memory that a user has lent.
struct Loan {
  void* data = nullptr;
  bool read_only = false;
  std::function<void()> release;  // Called once no task uses the memory. It may be empty.
};

// A lease on a chunk, shared by an array and its views. It ends on the thread that drops it last,
// whether or not kernels are pending. Only a loan waits for them.
class Buffer {
 public:
  Buffer(std::shared_ptr<Pool> pool, size_t bytes, const Label& label,
         const LedgerParts& parts = nullptr, PackedShape shape = {})
      : pool_(std::move(pool)), lease_(pool_->Acquire(bytes, label, parts, shape)), bytes_(bytes) {}
  Buffer(std::shared_ptr<Pool> pool, size_t bytes, std::unique_ptr<const Placeholder> placeholder)
      : pool_(std::move(pool)), bytes_(bytes), placeholder_(std::move(placeholder)) {}
  Buffer(std::shared_ptr<Pool> pool, size_t bytes, const Label& label, std::unique_ptr<Loan> loan)
      : pool_(std::move(pool)),
        lease_(pool_->Borrow(loan->data, bytes, label)),
        bytes_(bytes),
        loan_(std::move(loan)) {}
  ~Buffer() {
    if (loan_) [[unlikely]] {
      pool_->GiveBack(lease_);
      if (loan_->release) loan_->release();
    } else if (!placeholder_) [[likely]] {
      pool_->Release(lease_);
    }
  }

  size_t bytes() const { return bytes_; }
  const Placeholder* placeholder() const { return placeholder_.get(); }

  // The lender can still see borrowed memory, so it must never take another array's values.
  bool is_borrowed() const { return loan_ != nullptr; }
  void RequireWritable() const {
    if (loan_ && loan_->read_only) RejectWrite();
  }

  // These throw for a placeholder.
  std::byte* data() const { return static_cast<std::byte*>(lease().chunk->data); }
  size_t actual_bytes() const { return lease().chunk->size; }
  Variable& variable() const { return lease().chunk->variable; }
  void Relabel(const Label& label, std::optional<PackedShape> shape = {}) {
    pool_->Relabel(lease(), label, shape);
  }
  const LedgerRow& row() const { return *lease().chunk->row; }  // Only under the pool's lock.

  // Tells the history, if there is one, that the backward pass of `node` will read this.
  void NoteSaved(const Label& node) const {
    if (!placeholder_)
      pool_->VisitHistory([&](History& history) { history.NoteSaved(row(), node); });
  }

  // Throws for a placeholder that has escaped from its trace.
  void RequireInReach() const {
    if (placeholder_) [[unlikely]] {
      if (placeholder_->trace != CurrentTrace()) RejectPlaceholder();
    }
  }
  [[noreturn, gnu::noinline]] void RejectPlaceholder() const {
    Reject(placeholder_->label.Path(), " was made while tracing, at ", placeholder_->label.Source(),
           ", and has no values; return it from the captured function, or CopyFrom it into an ",
           "array that was made outside");
  }

  Label label() const { return placeholder_ ? placeholder_->label : pool_->LabelOf(lease_); }

  // Neither allocates, and a usage that is noted again takes no lock.
  void NoteUsage(Usage usage) {
    if (!placeholder_) lease_.chunk->usage.store(usage, std::memory_order_relaxed);
  }
  void NoteUsage(Usage::Kind kind, const Label& label) {
    if (!placeholder_) pool_->SetUsageLabel(lease_, label);
    NoteUsage({kind});
  }

  // Counts in-place changes, so that the tape can tell when what it saved is gone.
  uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  void NoteWrite() {
    version_.fetch_add(1, std::memory_order_relaxed);
    if (written_) written_->Set(true);
  }
  void UncountWrite() { version_.fetch_sub(1, std::memory_order_relaxed); }

  // Has each later change in place set `flag`.
  void ReportWritesTo(std::shared_ptr<Guarded<bool>> flag) { written_ = std::move(flag); }
  bool is_watched() const { return written_ != nullptr; }

  // How many arrays a user could see a change through: the first, and its views.
  std::atomic<int>& views() { return views_; }

 private:
  [[noreturn, gnu::noinline]] void RejectWrite() const {
    Reject(label().Path(),
           " is borrowed as read-only; Clone it, or borrow a span that is not const");
  }

  const Lease& lease() const {
    if (lease_.chunk == nullptr) RejectPlaceholder();
    return lease_;
  }

  std::shared_ptr<Pool> pool_;
  Lease lease_;
  size_t bytes_;
  std::unique_ptr<const Placeholder> placeholder_;
  std::unique_ptr<Loan> loan_;
  std::atomic<uint64_t> version_ = 0;
  std::shared_ptr<Guarded<bool>> written_;
  std::atomic<int> views_ = 0;
};

}  // namespace tally::internal
