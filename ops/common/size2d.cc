#include "tally/ops/size2d.h"

#include <algorithm>

#include "tally/base/message.h"

namespace tally::internal {

std::string PairText(Size2d size) {
  return size.height == size.width ? Message(size.height) : Message(size.height, " x ", size.width);
}

void RequireWithin(std::string_view what, Size2d size, int64_t least, int64_t most) {
  if (std::min(size.height, size.width) < least || std::max(size.height, size.width) > most) {
    Reject(what, " is ", PairText(size), ", but must be from ", least, " to ", most);
  }
}

}  // namespace tally::internal
