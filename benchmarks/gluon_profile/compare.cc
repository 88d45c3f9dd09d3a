#include "benchmarks/gluon_profile/compare.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tally/base/error.h"

namespace tally::bench {
namespace {

// MXNet's bind step frees copies that these rows then reuse.
bool ReuseComesFromBind(const Row& row) { return row.name.starts_with("init:"); }

std::string Figures(const Row& row) {
  return absl::StrFormat("%9d %9d %5d", row.requested, row.actual, row.reused);
}

void PrintLine(const std::string& name, const std::string& published, const std::string& ours,
               std::string_view verdict) {
  absl::PrintF("%-76s %25s | %25s  %s\n", name, published, ours, verdict);
}

// One with the same name and size, else one with the same name.
std::vector<Row>::iterator FindPartner(const Row& row, std::vector<Row>& ours) {
  const auto same = std::ranges::find_if(ours, [&](const Row& other) {
    return other.name == row.name && other.requested == row.requested;
  });
  return same != ours.end() ? same : std::ranges::find(ours, row.name, &Row::name);
}

}  // namespace

std::vector<Row> ReadProfile(const std::filesystem::path& file) {
  std::ifstream in(file);
  std::string line;
  if (!std::getline(in, line)) throw IoError("cannot read " + file.string());
  std::vector<Row> rows;
  while (std::getline(in, line)) {
    const std::vector<std::string> cells =
        absl::StrSplit(line, absl::ByAnyChar("\","), absl::SkipEmpty());
    Row& row = rows.emplace_back();
    if (cells.size() != 5 || !absl::SimpleAtoi(cells[1], &row.requested) ||
        !absl::SimpleAtoi(cells[3], &row.actual) || !absl::SimpleAtob(cells[4], &row.reused)) {
      throw IoError(file.string() + " has a line that is not a row: " + line);
    }
    row.name = cells[0];
  }
  return rows;
}

std::string_view Excuse(const Row& row) {
  if (row.name.starts_with("resource:")) return "MXNet's GPU resource: does not apply to the CPU";
  if (row.name.starts_with("symbol:")) return "a copy by MXNet's bind step: does not apply";
  return {};
}

bool Compare(const std::vector<Row>& published, std::vector<Row> ours) {
  PrintLine("", "MXNet, published", "Tally", "");
  PrintLine("name", "requested    actual reuse", "requested    actual reuse", "verdict");
  int matches = 0;
  int mismatches = 0;
  for (const Row& row : published) {
    if (const std::string_view excuse = Excuse(row); !excuse.empty()) {
      PrintLine(row.name, Figures(row), "", excuse);
    } else if (const auto partner = FindPartner(row, ours); partner == ours.end()) {
      PrintLine(row.name, Figures(row), "", "MISMATCH: missing");
      ++mismatches;
    } else {
      const bool match = partner->requested == row.requested && partner->actual == row.actual &&
                         (partner->reused == row.reused || ReuseComesFromBind(row));
      const char* agreement = partner->reused == row.reused ? "match" : "match in name and sizes";
      PrintLine(row.name, Figures(row), Figures(*partner), match ? agreement : "MISMATCH");
      ++(match ? matches : mismatches);
      ours.erase(partner);
    }
  }
  for (const Row& row : ours) {
    const bool scratch = row.name.starts_with("resource:");
    PrintLine(row.name, "", Figures(row), scratch ? "Tally's own scratch" : "MISMATCH: extra");
    if (!scratch) ++mismatches;
  }
  absl::PrintF("%d rows match, %d do not\n", matches, mismatches);
  return mismatches == 0;
}

}  // namespace tally::bench
