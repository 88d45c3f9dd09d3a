#include "tally/storage/buffer.h"

#include "tally/base/message.h"

namespace tally::internal {

Label Buffer::label() const {
  if (placeholder_) return placeholder_->label;
  Label label;
  pool_->VisitRow(lease_, [&](const LedgerRow& row) { label = row.label; });
  return label;
}

void Buffer::RejectPlaceholder() const {
  Reject(placeholder_->label.Path(), " was made while tracing, at ", placeholder_->label.Source(),
         ", and has no values; return it from the captured function, or CopyFrom it into an ",
         "array that was made outside");
}

void Buffer::SetGluonLabel(const Label& label) {
  if (placeholder_) return;
  auto shared = MakeRecycled<Label>(label);
  pool_->VisitRow(lease_, [&](LedgerRow& row) { row.gluon_label = std::move(shared); });
}

}  // namespace tally::internal
