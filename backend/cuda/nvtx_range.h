#pragma once

#include <string_view>

#include "tally/base/label.h"

namespace tally::internal {

// Names the work that this thread enqueues while it lives, for tools such as Nsight Systems.
class NvtxRange {
 public:
  [[nodiscard]] NvtxRange(const Label& label, std::string_view op);
  ~NvtxRange();
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace tally::internal
