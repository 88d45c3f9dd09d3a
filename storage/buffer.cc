#include "tally/storage/buffer.h"

#include "tally/base/message.h"

namespace tally::internal {

void Buffer::RejectPlaceholder() const {
  Reject(placeholder_->label.Path(), " was made while tracing, at ", placeholder_->label.Source(),
         ", and has no values; return it from the captured function, or CopyFrom it into an ",
         "array that was made outside");
}

void Buffer::NoteUsage(Usage::Kind kind, const Label& label) {
  if (!placeholder_) pool_->SetUsageLabel(lease_, label);
  NoteUsage({kind});
}

}  // namespace tally::internal
