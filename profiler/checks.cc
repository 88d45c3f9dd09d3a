#include "tally/profiler/checks.h"

#include <fstream>
#include <map>
#include <set>
#include <string>

#include "absl/strings/escaping.h"
#include "tally/base/message.h"
#include "tally/base/write_file.h"
#include "tally/profiler/ledger.h"

namespace tally::checks {
namespace {

using internal::JoinScope;
using internal::Message;
using internal::Reject;

std::string GoldenLine(Allocation row) {
  row.source.clear();
  return absl::Utf8SafeCEscape(Message(row));
}

// One on each line.
template <typename Predicate>
std::string ListRows(std::span<const Allocation> rows, Predicate wanted) {
  std::string list;
  for (const Allocation& row : rows) {
    if (wanted(row)) list += Message("\n  ", row);
  }
  return list;
}

}  // namespace

void RequireRow(std::span<const Allocation> rows, std::string_view path, size_t requested_bytes,
                std::optional<Role> role) {
  const auto has_path = [&](const Allocation& row) {
    return JoinScope(row.scope, row.name) == path;
  };
  for (const Allocation& row : rows) {
    if (has_path(row) && row.requested_bytes == requested_bytes &&
        row.role == role.value_or(row.role)) {
      return;
    }
  }
  std::string found = ListRows(rows, has_path);
  if (found.empty()) found = ListRows(rows, [](const Allocation&) { return true; });
  Reject<Error>("no row is ", path, role ? Message(" (", *role, ")") : "", " with ",
                requested_bytes, " bytes requested. The profile ",
                found.empty() ? "is empty" : "has:" + found);
}

void RequireNoneUnknown(std::span<const Allocation> rows) {
  const std::string unknown = ListRows(rows, [](const Allocation& row) {
    return row.scope.empty() || row.scope == internal::kUnknownScope;
  });
  if (unknown.empty()) return;
  Reject<Error>("these rows belong to no block and no ProfilerScope:", unknown);
}

void RequireGolden(std::span<const Allocation> rows, const std::filesystem::path& file) {
  std::map<std::string, int> surplus;  // Of the profile over the file.
  for (const Allocation& row : rows) ++surplus[GoldenLine(row)];
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.ends_with('\r')) line.pop_back();
    if (!line.empty()) --surplus[line];
  }
  if (!in.eof()) Reject<IoError>("cannot read the golden file ", file, "; WriteGolden makes one");

  std::string diff;
  for (auto [line, count] : surplus) {
    for (; count < 0; ++count) diff += "\n- " + line;
    for (; count > 0; --count) diff += "\n+ " + line;
  }
  if (diff.empty()) return;
  Reject<Error>("the profile (+) differs from the golden file ", file, " (-):", diff);
}

void WriteGolden(std::span<const Allocation> rows, const std::filesystem::path& file) {
  std::multiset<std::string> lines;
  for (const Allocation& row : rows) lines.insert(GoldenLine(row));
  std::string text;
  for (const std::string& line : lines) text += line + '\n';
  internal::WriteFile(file, text);
}

}  // namespace tally::checks
