#include "tally/ops/size2d.h"

#include "tally/base/message.h"

namespace tally::internal {

std::string PairText(Size2d size) {
  return size.height == size.width ? Message(size.height) : Message(size.height, " x ", size.width);
}

}  // namespace tally::internal
