// The JSON that profiler/report/write_profile.cc writes. Keys that it does not know are passed
// over.

#include "tally/io/read_profile.h"

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tally/io/input_file.h"
#include "tally/io/json_document.h"

namespace tally::internal {
namespace {

// It looks at the start first, so that a large file of another kind is called that.
std::string ReadProfileText(InputFile& file) {
  InputBlock block;
  const std::string_view head(reinterpret_cast<const char*>(block.data()), file.ReadSome(block));
  const size_t start = head.find_first_not_of(" \t\r\n");
  if (start != std::string_view::npos && head[start] != '{') {
    file.Fail("it is not a profile; Profiler::WriteJson writes one");
  }
  file.Seek(0);
  return file.ReadRest(size_t{64} << 20);
}

// A value of the document. Asking it for what it is not fails, and says where it lies.
class ProfileField {
 public:
  ProfileField(const InputFile& file, const nlohmann::json& value) : file_(file), value_(value) {}

  // The result refers to this field.
  ProfileField operator[](const char* key) const {
    if (!value_.is_object()) Fail("is not an object");
    const auto found = value_.find(key);
    if (found == value_.end()) Fail("has no \"", key, "\"");
    return {*this, *found, key, 0};
  }
  ProfileField Item(size_t index) const {
    if (!value_.is_array() || index >= value_.size()) Fail("is not a list of more than ", index);
    return {*this, value_[index], nullptr, index};
  }

  template <typename Read>
  auto List(const Read& read) const {
    if (!value_.is_array()) Fail("is not a list");
    std::vector<std::invoke_result_t<Read, ProfileField>> items;
    items.reserve(value_.size());
    for (size_t i = 0; i < value_.size(); ++i) items.push_back(read(Item(i)));
    return items;
  }

  bool is_null() const { return value_.is_null(); }

  const std::string& Text() const {
    if (!value_.is_string()) Fail("is not a text");
    return value_.get_ref<const std::string&>();
  }
  bool Flag() const {
    if (!value_.is_boolean()) Fail("is neither true nor false");
    return value_.get<bool>();
  }
  uint64_t Number(uint64_t least = 0, uint64_t limit = uint64_t{1} << 63) const {
    if (!value_.is_number_unsigned()) Fail("is not a whole number of at least ", least);
    const auto number = value_.get<uint64_t>();
    if (number < least || number >= limit) {
      Fail("is ", number, ", but must be at least ", least, " and below ", limit);
    }
    return number;
  }
  double Seconds() const {
    if (!value_.is_number() || value_.get<double>() < 0) Fail("is not a time in seconds");
    return value_.get<double>();
  }

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... parts) const {
    file_.Fail(parent_ == nullptr ? "it" : Place().substr(1), " ", parts...);
  }

 private:
  ProfileField(const ProfileField& parent, const nlohmann::json& value, const char* key,
               size_t index)
      : file_(parent.file_), value_(value), parent_(&parent), key_(key), index_(index) {}

  std::string Place() const {
    if (parent_ == nullptr) return {};
    return parent_->Place() + (key_ != nullptr ? Message(".", key_) : Message("[", index_, "]"));
  }

  const InputFile& file_;
  const nlohmann::json& value_;
  const ProfileField* parent_ = nullptr;
  const char* key_ = nullptr;
  size_t index_ = 0;
};

Role ReadRole(const ProfileField& field) {
  for (int role = 0; role < kRoleCount; ++role) {
    if (ToString(static_cast<Role>(role)) == field.Text()) return static_cast<Role>(role);
  }
  field.Fail("is \"", field.Text(), "\", which is no role");
}

Phase ReadPhase(const ProfileField& field) {
  return static_cast<Phase>(field.Number(0, static_cast<int>(Phase::kUpdate) + 1));
}

Profile::Row ReadProfileRow(const ProfileField& row) {
  constexpr int kMostScopes = 1000;  // Reports walk the tree of blocks by recursion.
  if (std::ranges::count(row["scope"].Text(), ':') >= kMostScopes) {
    row["scope"].Fail("is nested more than ", kMostScopes, " deep");
  }
  return {.scope = row["scope"].Text(),
          .name = row["name"].Text(),
          .role = ReadRole(row["role"]),
          .source = row["source"].Text(),
          .type = row["type"].Text(),
          .saved_for = row["saved_for"].Text(),
          .count = row["count"].Number(1),
          .requested_bytes = row["requested_bytes"].Number(),
          .actual_bytes = row["actual_bytes"].Number()};
}

Profile::Moment ReadMoment(const ProfileField& list) {
  Profile::Moment moment{.time = static_cast<int64_t>(list.Item(0).Number()),
                         .phase = ReadPhase(list.Item(1)),
                         .reserved_bytes = list.Item(2).Number(),
                         .resident_bytes = list.Item(3).Number(),
                         .vacant_bytes = list.Item(4).Number()};
  for (size_t i = 5; size_t& bytes : moment.bytes) bytes = list.Item(i++).Number();
  return moment;
}

Profile::Device ReadProfileDevice(const ProfileField& field) {
  Profile::Device device{.name = field["name"].Text(),
                         .stats = {.live_bytes = field["live_bytes"].Number(),
                                   .peak_bytes = field["peak_bytes"].Number(),
                                   .reserved_bytes = field["reserved_bytes"].Number(),
                                   .peak_reserved_bytes = field["peak_reserved_bytes"].Number(),
                                   .allocations = field["allocations"].Number(),
                                   .system_allocations = field["system_allocations"].Number()},
                         .at_peak = field["at_peak"].List(ReadProfileRow),
                         .timeline = field["timeline"].List(ReadMoment),
                         .owners = field["owners"].List(ReadProfileRow)};
  // They may hold less, since a row is lost if the heap runs out.
  for (size_t left = device.stats.peak_bytes; const Profile::Row& row : device.at_peak) {
    if (row.actual_bytes > left) field["at_peak"].Fail("adds up to more than peak_bytes");
    left -= row.actual_bytes;
  }
  device.lifetimes = field["lifetimes"].List([&](const ProfileField& list) {
    const auto phase = [&](size_t index) {
      return list.Item(index).is_null() ? std::nullopt : std::optional(ReadPhase(list.Item(index)));
    };
    const size_t begin = list.Item(1).Number(0, device.timeline.size());
    return Profile::Lifetime{.owner = list.Item(0).Number(0, device.owners.size()),
                             .begin = begin,
                             .end = list.Item(2).Number(begin + 1, device.timeline.size() + 1),
                             .made_in = phase(3),
                             .freed_in = phase(4)};
  });
  return device;
}

OperatorTime ReadOperatorTime(const ProfileField& time) {
  return {.device = time["device"].Text(),
          .scope = time["scope"].Text(),
          .name = time["name"].Text(),
          .op = time["op"].Text(),
          .count = time["count"].Number(1),
          .total = time["total"].Seconds(),
          .min = time["min"].Seconds(),
          .max = time["max"].Seconds()};
}

Profile::Saving ReadSaving(const ProfileField& saving) {
  return {.what = saving["what"].Text(),
          .bytes = saving["bytes"].Number(),
          .code = saving["code"].Text(),
          .measure = saving["measure"].Text()};
}

Profile ReadWholeProfile(InputFile& file) {
  const JsonDocument document(file, ReadProfileText(file), /*most_levels=*/16);
  const auto format = document->find("format");
  if (format == document->end() || !format->is_string() ||
      format->get_ref<const std::string&>() != Profile::kFormat) {
    file.Fail("it is JSON, but not a profile; Profiler::WriteJson writes one");
  }
  const ProfileField root(file, *document);
  if (const uint64_t version = root["version"].Number(1); version > Profile::kVersion) {
    file.Fail("it is a profile of version ", version, ", but this Tally reads only up to ",
              Profile::kVersion, "; use a newer one");
  }
  const ProfileField process = root["process"];
  Profile profile{.note = root["note"].Text(),
                  .dry_run = root["dry_run"].Flag(),
                  .dropped_events = root["dropped_events"].Number(),
                  .process = {.convolution_plans = process["convolution_plan_bytes"].Number(),
                              .graphs = process["graph_bytes"].Number(),
                              .resident = process["resident_bytes"].Number(),
                              .peak_resident = process["peak_resident_bytes"].Number()},
                  .devices = root["devices"].List(ReadProfileDevice),
                  .times = root["times"].List(ReadOperatorTime),
                  .savings = root["savings"].List(ReadSaving)};
  if (const ProfileField batch = root["batch"]; !batch.is_null()) {
    profile.batch = Profile::Batch{.size = batch["size"].Number(),
                                   .fixed_bytes = batch["fixed_bytes"].Number(),
                                   .growing_bytes = batch["growing_bytes"].Number()};
  }
  if (profile.devices.empty()) file.Fail("it has no devices");
  for (std::set<std::string_view> names; const Profile::Device& device : profile.devices) {
    if (!names.insert(device.name).second) file.Fail("it has the device ", device.name, " twice");
  }
  return profile;
}

}  // namespace

Profile ReadProfile(const std::filesystem::path& path) {
  return ReadWithinMemory(path, [&] {
    InputFile file(path);
    return ReadWholeProfile(file);
  });
}

}  // namespace tally::internal
