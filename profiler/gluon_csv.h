#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "tally/profiler/allocation.h"
#include "tally/profiler/ledger.h"

namespace tally::internal {

inline constexpr std::string_view kUnknownScope = "<unk>";  // MXNet's word for the empty scope.

// `chunks` as MXNet spells them, sorted by the bytes of the whole name. Ties keep their order.
std::vector<Allocation> SpellAsGluon(std::span<const LedgerRow> chunks);

struct GpuColumns {
  int index = 0;
  std::optional<size_t> beyond_pool_bytes;  // For the last row, nvml_amend.
};

// Returns the file's path, which has MXNet's default name if `path` is a directory.
std::filesystem::path WriteGluonCsv(std::span<const Allocation> rows,
                                    const std::optional<GpuColumns>& gpu,
                                    std::filesystem::path path);

}  // namespace tally::internal
