// A Profile as JSON, alone or inside the page in profiler/report/page/. io/read_profile.cc reads
// it.

#include <ostream>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "report_page.h"
#include "tally/profiler/report/formats.h"
#include "tally/profiler/report/profile.h"

namespace tally::internal {
namespace {

// Writes `,"key":[...]`, with a line for each item.
void WriteList(const char* key, const auto& items, std::ostream& out, const auto& text_of) {
  const char* separator = "\n";
  out << ",\n\"" << key << "\":[";
  for (const auto& item : items) out << std::exchange(separator, ",\n") << text_of(item);
  out << ']';
}

std::string JsonRow(const Profile::Row& row) {
  return absl::StrCat(R"({"scope":)", JsonText(row.scope), R"(,"name":)", JsonText(row.name),
                      R"(,"role":)", JsonText(ToString(row.role)), R"(,"source":)",
                      JsonText(row.source), R"(,"type":)", JsonText(row.type), R"(,"saved_for":)",
                      JsonText(row.saved_for), R"(,"count":)", row.count, R"(,"requested_bytes":)",
                      row.requested_bytes, R"(,"actual_bytes":)", row.actual_bytes, "}");
}

std::string JsonMoment(const Profile::Moment& moment) {
  return absl::StrCat("[", moment.time, ",", static_cast<int>(moment.phase), ",",
                      moment.reserved_bytes, ",", moment.resident_bytes, ",", moment.vacant_bytes,
                      ",", absl::StrJoin(moment.bytes, ","), "]");
}

std::string JsonLifetime(const Profile::Lifetime& life) {
  const auto phase = [](std::optional<Phase> known) {
    return known ? absl::StrCat(static_cast<int>(*known)) : "null";
  };
  return absl::StrCat("[", life.owner, ",", life.begin, ",", life.end, ",", phase(life.made_in),
                      ",", phase(life.freed_in), "]");
}

std::string JsonTime(const OperatorTime& time) {
  return absl::StrCat(R"({"device":)", JsonText(time.device), R"(,"scope":)", JsonText(time.scope),
                      R"(,"name":)", JsonText(time.name), R"(,"op":)", JsonText(time.op),
                      R"(,"count":)", time.count, R"(,"total":)", time.total, R"(,"min":)",
                      time.min, R"(,"max":)", time.max, "}");
}

std::string JsonSaving(const Profile::Saving& saving) {
  return absl::StrCat(R"({"what":)", JsonText(saving.what), R"(,"bytes":)", saving.bytes,
                      R"(,"measure":)", JsonText(saving.measure), R"(,"code":)",
                      JsonText(saving.code), "}");
}

void WriteDevice(const Profile::Device& device, std::ostream& out) {
  const MemoryStats& stats = device.stats;
  out << absl::StrCat(R"({"name":)", JsonText(device.name), R"(,"live_bytes":)", stats.live_bytes,
                      R"(,"peak_bytes":)", stats.peak_bytes, R"(,"reserved_bytes":)",
                      stats.reserved_bytes, R"(,"peak_reserved_bytes":)", stats.peak_reserved_bytes,
                      R"(,"allocations":)", stats.allocations, R"(,"system_allocations":)",
                      stats.system_allocations);
  WriteList("at_peak", device.at_peak, out, JsonRow);
  WriteList("timeline", device.timeline, out, JsonMoment);
  WriteList("owners", device.owners, out, JsonRow);
  WriteList("lifetimes", device.lifetimes, out, JsonLifetime);
  out << '}';
}

}  // namespace

void WriteProfile(const Profile& profile, std::ostream& out) {
  const ProcessMemory& process = profile.process;
  out << absl::StrCat(R"({"format":)", JsonText(Profile::kFormat), R"(,"version":)",
                      Profile::kVersion, R"(,"note":)", JsonText(profile.note), R"(,"dry_run":)",
                      profile.dry_run ? "true" : "false", R"(,"dropped_events":)",
                      profile.dropped_events, ",\n", R"("process":{"resident_bytes":)",
                      process.resident, R"(,"peak_resident_bytes":)", process.peak_resident,
                      R"(,"convolution_plan_bytes":)", process.convolution_plans,
                      R"(,"graph_bytes":)", process.graphs, "},\n", R"("batch":)");
  if (const auto& batch = profile.batch) {
    out << absl::StrCat(R"({"size":)", batch->size, R"(,"fixed_bytes":)", batch->fixed_bytes,
                        R"(,"growing_bytes":)", batch->growing_bytes, "}");
  } else {
    out << "null";
  }
  WriteList("savings", profile.savings, out, JsonSaving);
  out << ",\n\"devices\":[";
  for (const char* separator = "\n"; const Profile::Device& device : profile.devices) {
    WriteDevice(device, out << std::exchange(separator, ",\n"));
  }
  out << ']';
  WriteList("times", profile.times, out, JsonTime);
  out << "}\n";
}

void WriteHtml(const Profile& profile, std::ostream& out) {
  constexpr std::string_view kMarker = "{{data}}";
  const std::string_view page(kReportPage, sizeof kReportPage - 1);
  const size_t marker = page.find(kMarker);
  WriteProfile(profile, out << page.substr(0, marker));
  out << page.substr(marker + kMarker.size());
}

}  // namespace tally::internal
