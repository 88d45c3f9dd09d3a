#include "tally/backend/cuda/nvtx_range.h"

#include <nvtx3/nvToolsExt.h>

#include <string>

namespace tally::internal {
namespace {

// Null unless a tool is listening.
nvtxDomainHandle_t Domain() {
  static auto* const domain = nvtxDomainCreateA("tally");
  return domain;
}

}  // namespace

NvtxRange::NvtxRange(const Label& label, std::string_view op) {
  if (Domain() == nullptr) return;
  const std::string text = label.Describe(op);
  nvtxEventAttributes_t attributes{};
  attributes.version = NVTX_VERSION;
  attributes.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  attributes.messageType = NVTX_MESSAGE_TYPE_ASCII;
  attributes.message.ascii = text.c_str();
  nvtxDomainRangePushEx(Domain(), &attributes);
}

NvtxRange::~NvtxRange() {
  if (Domain() != nullptr) nvtxDomainRangePop(Domain());
}

}  // namespace tally::internal
