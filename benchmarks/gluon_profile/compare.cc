#include "benchmarks/gluon_profile/compare.h"

#include <algorithm>
#include <fstream>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "tally/base/error.h"

namespace tally::bench {
namespace {

constexpr std::string_view kNvmlAmend = "nvml_amend";

bool IsResource(const Row& row) { return row.name.starts_with("resource:"); }

// A resource's name ends with the place that asked for it, in parentheses.
std::string NameWithoutPlace(const Row& row) { return row.name.substr(0, row.name.find(" (")); }

// MXNet's bind step frees copies that these rows then reuse.
bool ReuseComesFromBind(const Row& row) { return row.name.starts_with("init:"); }

std::string Figures(const Row& row) {
  if (!row.available) return "unavailable";
  return absl::StrFormat("%9d %9d %5d", row.requested, row.actual, row.reused);
}

void PrintLine(const std::string& name, const std::string& published, const std::string& ours,
               std::string_view verdict) {
  absl::PrintF("%-76s %25s | %25s  %s\n", name, published, ours, verdict);
}

// One with the same name and size, else one with the same name.
std::vector<Row>::iterator FindPartner(const Row& row, std::vector<Row>& ours) {
  if (IsResource(row)) return std::ranges::find(ours, NameWithoutPlace(row), NameWithoutPlace);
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
    if (cells.size() == 5 && cells[0] == kNvmlAmend && cells[1] == "unavailable") {
      row.available = false;
    } else if (cells.size() != 5 || !absl::SimpleAtoi(cells[1], &row.requested) ||
               !absl::SimpleAtoi(cells[3], &row.actual) ||
               !absl::SimpleAtob(cells[4], &row.reused)) {
      throw IoError(file.string() + " has a line that is not a row: " + line);
    }
    row.name = cells[0];
  }
  return rows;
}

std::string_view Excuse(const Row& row, bool on_gpu) {
  if (IsResource(row) && !on_gpu) return "MXNet's GPU resource: does not apply to the CPU";
  if (row.name.starts_with("symbol:")) return "a copy by MXNet's bind step: does not apply";
  return {};
}

bool Compare(const std::vector<Row>& published, std::vector<Row> ours, bool on_gpu) {
  PrintLine("", "MXNet, published", "Tally", "");
  PrintLine("name", "requested    actual reuse", "requested    actual reuse", "verdict");
  int matches = 0;
  int mismatches = 0;
  for (const Row& row : published) {
    if (const std::string_view excuse = Excuse(row, on_gpu); !excuse.empty()) {
      PrintLine(row.name, Figures(row), "", excuse);
    } else if (const auto partner = FindPartner(row, ours); partner == ours.end()) {
      PrintLine(row.name, Figures(row), "", "MISMATCH: missing");
      ++mismatches;
    } else if (IsResource(row)) {
      PrintLine(row.name, Figures(row), Figures(*partner), "Tally's own " + partner->name);
      ours.erase(partner);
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
    if (row.name == kNvmlAmend) {
      PrintLine(row.name, "", Figures(row), "what the driver counts beyond these rows");
    } else if (IsResource(row)) {
      PrintLine(row.name, "", Figures(row), "Tally's own scratch");
    } else {
      PrintLine(row.name, "", Figures(row), "MISMATCH: extra");
      ++mismatches;
    }
  }
  absl::PrintF("%d rows match, %d do not\n", matches, mismatches);
  return mismatches == 0;
}

}  // namespace tally::bench
