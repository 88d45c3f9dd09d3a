// The rows and the file of MXNet's GPU memory profiler, as docs/gluon.md spells them.

#include <unistd.h>

#include <algorithm>
#include <map>
#include <optional>
#include <ostream>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tally/base/heap.h"
#include "tally/base/message.h"
#include "tally/base/write_file.h"
#include "tally/ndarray/profiler.h"
#include "tally/ndarray/runtime_state.h"

namespace tally::internal {
namespace {

std::string GluonScope(const Label& label) {
  if (label.role == Role::kWorkspace || label.naming == Label::Naming::kAsResource)
    return "resource";
  return std::string(label.scope.empty() ? kUnknownScope : label.scope.view());
}

std::string GluonNodeName(const Label& label) {
  if (label.naming == Label::Naming::kByLayer) {
    std::string layer(label.scope.view());
    std::ranges::replace(layer, ':', '_');
    return Message(layer, "_fwd", label.suffix);
  }
  const bool creates_data = label.naming == Label::Naming::kByOperator && label.role == Role::kData;
  return (creates_data ? "_" : "") + label.FullName();
}

std::string GluonName(const Label& label) {
  if (label.naming == Label::Naming::kAsResource)
    return Message(label.FullName(), " (", label.Source(), ")");
  switch (label.role) {
    case Role::kParameter:
      return "in_arg:" + label.FullName();
    case Role::kGradient:
      return "arg_grad:" + label.FullName();
    case Role::kState:
      return "aux_state:" + label.FullName();
    case Role::kOptimizerState:
      return "optimizer_state:" + label.FullName();
    case Role::kWorkspace:
      return "temp_space (" + label.Path() + ")";
    case Role::kData:
    case Role::kActivation:
    case Role::kActivationGradient:
      break;
  }
  return GluonNodeName(label);
}

// MXNet has no arrays outside a graph. It books one as what it last was to a graph.
Label GluonLabel(const ChunkReport& chunk) {
  Label label = chunk.row.label;
  const auto as_argument = [&](std::string_view name) {
    if (std::exchange(label.role, Role::kParameter) == Role::kParameter) return;
    label.name = SharedText(name);
    label.suffix = "";
  };
  switch (chunk.usage.kind) {
    case Usage::kNone:
      break;
    case Usage::kOnlyArgument:
      as_argument("data");
      break;
    case Usage::kArgument:
      as_argument(Message("data", chunk.usage.index));
      break;
    case Usage::kNamedLeaf:
      label = chunk.usage_label;
      label.role = Role::kParameter;
      break;
    case Usage::kLeafGradient:
      label = chunk.usage_label;
      break;
  }
  return label;
}

// Quotes do not stop a spreadsheet from running a formula. A leading apostrophe does.
std::string CsvCell(const std::string& text) {
  const size_t start = text.find_first_not_of(' ');
  const bool formula = start != std::string::npos && text.find_first_of("=+-@\t\r\n") == start;
  return Message('"', formula ? "'" : "", absl::StrReplaceAll(text, {{"\"", "\"\""}}), '"');
}

// Sorted by the bytes of the whole name, and then by age.
std::vector<Allocation> SpellAsGluon(std::vector<ChunkReport> chunks) {
  std::ranges::sort(chunks, {}, [](const ChunkReport& chunk) { return chunk.row.serial; });
  std::multimap<std::string, Allocation> by_name;
  for (const ChunkReport& chunk : chunks) {
    for (const LedgerRow& item : Itemize({chunk.row})) {
      const Label label = chunk.row.parts ? item.label : GluonLabel(chunk);
      const Allocation row = {.scope = GluonScope(label),
                              .name = GluonName(label),
                              .role = item.label.role,
                              .source = item.label.Source(),
                              .requested_bytes = item.requested_bytes,
                              .actual_bytes = item.actual_bytes,
                              .reused = item.reused};
      by_name.emplace(JoinScope(row.scope, row.name), row);
    }
  }
  std::vector<Allocation> rows;
  rows.reserve(by_name.size());
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  return rows;
}

void WriteGluonRows(std::span<const Allocation> rows, const Device& device, std::ostream& out) {
  const DeviceState& state = StateOf(device);
  out << R"("Attribute Name","Requested Size","Device","Actual Size","Reuse?")" << '\n';
  const auto add_line = [&](const std::string& name, const auto& requested, const auto& actual,
                            bool reused) {
    out << Message(CsvCell(name), ",\"", requested, "\",\"", state.target.index, "\",\"", actual,
                   "\",\"", reused, "\"\n");
  };
  for (const Allocation& row : rows) {
    add_line(JoinScope(row.scope, row.name), row.requested_bytes, row.actual_bytes, row.reused);
  }
  if (state.target.is_gpu) {
    const std::optional<size_t> beyond_pool =
        state.runtime.options.dry_run ? std::nullopt : device.driver_memory().beyond_pool_bytes;
    const std::string bytes = beyond_pool ? Message(*beyond_pool) : "unavailable";
    add_line("nvml_amend", bytes, bytes, false);
  }
}

}  // namespace
}  // namespace tally::internal

namespace tally {

std::vector<Allocation> Profiler::GluonRows(const Device& device) const {
  return internal::WithHeapErrors(
      [&] { return internal::SpellAsGluon(internal::PoolOf(runtime_, device).Chunks()); });
}

std::filesystem::path Profiler::WriteGluonCsv(const Device& device,
                                              const std::filesystem::path& path) const {
  return internal::WithHeapErrors([&] {
    std::filesystem::path file = path;
    if (std::error_code ignored; is_directory(path, ignored)) {
      file /= internal::Message("gpu_memory_profile-pid_", getpid(), ".csv");
    }
    const std::vector<Allocation> rows = GluonRows(device);
    internal::WriteFile(file,
                        [&](std::ostream& out) { internal::WriteGluonRows(rows, device, out); });
    return file;
  });
}

}  // namespace tally
