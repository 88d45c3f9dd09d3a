#include "tally/storage/buffer.h"

namespace tally::internal {

Label Buffer::label() const {
  if (placeholder_) return placeholder_->label;
  Label label;
  pool_->VisitRow(lease_, [&](const LedgerRow& row) { label = row.label; });
  return label;
}

void Buffer::SetGluonLabel(const Label& label) {
  if (placeholder_) return;
  auto shared = MakeRecycled<Label>(label);
  pool_->VisitRow(lease_, [&](LedgerRow& row) { row.gluon_label = std::move(shared); });
}

}  // namespace tally::internal
