#include "tally/profiler/gluon_csv.h"

#include <unistd.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include "absl/strings/str_replace.h"
#include "tally/base/message.h"
#include "tally/base/write_file.h"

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

// Quotes do not stop a spreadsheet from running a formula. A leading apostrophe does.
std::string CsvCell(const std::string& text) {
  const size_t start = text.find_first_not_of(' ');
  const bool formula = start != std::string::npos && text.find_first_of("=+-@\t\r\n") == start;
  return Message('"', formula ? "'" : "", absl::StrReplaceAll(text, {{"\"", "\"\""}}), '"');
}

}  // namespace

std::vector<Allocation> SpellAsGluon(std::span<const LedgerRow> chunks) {
  std::multimap<std::string, Allocation> by_name;
  for (const LedgerRow& chunk : chunks) {
    const Label& label = chunk.gluon_label ? *chunk.gluon_label : chunk.label;
    const Allocation row = {.scope = GluonScope(label),
                            .name = GluonName(label),
                            .role = chunk.label.role,
                            .source = chunk.label.Source(),
                            .requested_bytes = chunk.requested_bytes,
                            .actual_bytes = chunk.actual_bytes,
                            .reused = chunk.reused};
    by_name.emplace(JoinScope(row.scope, row.name), row);
  }
  std::vector<Allocation> rows;
  rows.reserve(by_name.size());
  for (auto& [name, row] : by_name) rows.push_back(std::move(row));
  return rows;
}

std::filesystem::path WriteGluonCsv(std::span<const Allocation> rows,
                                    const std::optional<GpuColumns>& gpu,
                                    std::filesystem::path path) {
  std::string csv = R"("Attribute Name","Requested Size","Device","Actual Size","Reuse?")";
  csv += '\n';
  const auto add_line = [&](const std::string& name, const auto& requested, const auto& actual,
                            bool reused) {
    csv += Message(CsvCell(name), ",\"", requested, "\",\"", gpu ? gpu->index : 0, "\",\"", actual,
                   "\",\"", reused, "\"\n");
  };
  for (const Allocation& row : rows) {
    add_line(JoinScope(row.scope, row.name), row.requested_bytes, row.actual_bytes, row.reused);
  }
  if (gpu) {
    const std::string bytes =
        gpu->beyond_pool_bytes ? Message(*gpu->beyond_pool_bytes) : "unavailable";
    add_line("nvml_amend", bytes, bytes, false);
  }
  if (std::error_code ignored; is_directory(path, ignored)) {
    path /= Message("gpu_memory_profile-pid_", getpid(), ".csv");
  }
  WriteFile(path, csv);
  return path;
}

}  // namespace tally::internal
