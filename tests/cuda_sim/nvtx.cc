// A tool that listens to NVTX, attached by static injection.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <string>
#include <vector>

#include "tests/cuda_sim/machine.h"

namespace tally::sim {
namespace {

constexpr size_t kMostRanges = 4096;

thread_local std::vector<std::string> open_ranges;

nvtxDomainHandle_t CreateDomain(const char* /*name*/) {
  return reinterpret_cast<nvtxDomainHandle_t>(&TheMachine());
}

int PushRange(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* attributes) {
  open_ranges.emplace_back(attributes->message.ascii);
  return static_cast<int>(open_ranges.size()) - 1;
}

int PopRange(nvtxDomainHandle_t /*domain*/) {
  return TheMachine().Call("nvtxDomainRangePop", [] {
    Require(!open_ranges.empty(), -1, "no range is open");
    std::vector<std::string>& seen = TheMachine().seen.nvtx_ranges;
    if (seen.size() < kMostRanges) seen.push_back(open_ranges.back());
    open_ranges.pop_back();
    return static_cast<int>(open_ranges.size());
  });
}

int AttachTool(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainCreateA] = reinterpret_cast<NvtxFunctionPointer>(CreateDomain);
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(PushRange);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(PopRange);
  return 1;
}

}  // namespace

extern "C" {
// NOLINTNEXTLINE(readability-identifier-naming)
NvtxInitializeInjectionNvtxFunc_t InitializeInjectionNvtx2_fnptr = AttachTool;
}

}  // namespace tally::sim
