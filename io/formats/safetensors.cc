#include <algorithm>
#include <array>
#include <atomic>
#include <iostream>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "tally/io/formats/array_file.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal {
namespace {

constexpr char kSafetensorsMetadata[] = "__metadata__";
constexpr size_t kSafetensorsHeaderLimit = 100'000'000;
constexpr size_t kMaxMetadata = 100'000;

struct SafetensorsEntry {
  const StoredType* type;
  Shape shape;
  int64_t begin;  // In the data. The range is as long as the type and the shape need.
  int64_t end;
};

struct SafetensorsHeader {
  std::map<std::string, SafetensorsEntry> entries;
  Metadata metadata;
};

// Takes the JSON parser's events one by one. A tree would cost many times the header's length
// before any of it was checked.
//
// Depth 1 has the arrays' keys, depth 2 an array's fields or the metadata, and depth 3 sizes.
class SafetensorsHeaderBuilder {
 public:
  explicit SafetensorsHeaderBuilder(const InputFile& file) : file_(file) {}

  SafetensorsHeader Take() { return std::move(header_); }

  bool start_object(size_t /*size*/) {
    if (depth_ == 1) fields_ = {};
    if (depth_ > 1) PassOver();
    return Descend();
  }

  bool end_object() {
    if (--depth_ == 1 && !in_metadata_) header_.entries.emplace(key_, Entry());
    return true;
  }

  bool start_array(size_t /*size*/) {
    if (depth_ == 2 && ListField() != nullptr) {
      ListField()->emplace();
    } else {
      PassOver();
    }
    return Descend();
  }

  bool end_array() {
    --depth_;
    return true;
  }

  bool key(std::string& text) {
    if (depth_ == 1) {
      BeginKey(std::move(text));
    } else if (depth_ == 2) {
      BeginField(std::move(text));
    }
    return true;
  }

  bool string(std::string& text) {
    if (depth_ == 2 && in_metadata_) {
      header_.metadata.emplace(field_, std::move(text));
    } else if (depth_ == 2 && field_ == "dtype") {
      fields_.dtype = std::move(text);
    } else {
      PassOver();
    }
    return true;
  }

  bool number_unsigned(uint64_t number) {
    if (depth_ != 3 || ListField() == nullptr || number > std::numeric_limits<int64_t>::max()) {
      return PassOver();
    }
    std::vector<int64_t>& list = **ListField();
    if (list.size() == kMaxListLength) Fail("has a list of more than ", kMaxListLength, " items");
    list.push_back(static_cast<int64_t>(number));
    return true;
  }

  bool null() { return (depth_ == 1 && in_metadata_) || PassOver(); }
  bool boolean(bool /*value*/) { return PassOver(); }
  bool number_integer(int64_t /*negative*/) { return PassOver(); }
  bool number_float(double /*number*/, const std::string& /*text*/) { return PassOver(); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return PassOver(); }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    file_.Fail("its header is not valid JSON at byte ", position);
  }

 private:
  static constexpr int kMaxDepth = 3;
  static constexpr size_t kMaxListLength = 64;

  using List = std::optional<std::vector<int64_t>>;
  struct Fields {
    std::optional<std::string> dtype;
    List shape;
    List offsets;
  };

  template <typename... Parts>
  [[noreturn]] void Fail(const Parts&... cause) const {
    file_.Fail('"', key_, "\" ", cause...);
  }

  bool Descend() {
    if (++depth_ > kMaxDepth) file_.Fail("its header is nested more than ", kMaxDepth, " deep");
    return true;
  }

  void BeginKey(std::string key) {
    key_ = std::move(key);
    in_metadata_ = key_ == kSafetensorsMetadata;
    if (in_metadata_ ? std::exchange(had_metadata_, true) : header_.entries.contains(key_)) {
      file_.Fail("it has the key \"", key_, "\" twice");
    }
  }

  void BeginField(std::string field) {
    field_ = std::move(field);
    const bool repeated = in_metadata_        ? header_.metadata.contains(field_)
                          : field_ == "dtype" ? fields_.dtype.has_value()
                                              : ListField() != nullptr && ListField()->has_value();
    if (repeated) Fail("has \"", field_, "\" twice");
    if (in_metadata_ && header_.metadata.size() == kMaxMetadata) {
      Fail("has more than ", kMaxMetadata, " items");
    }
  }

  // Where the current field goes, if it is a list of sizes.
  List* ListField() {
    if (in_metadata_) return nullptr;
    if (field_ == "shape") return &fields_.shape;
    return field_ == "data_offsets" ? &fields_.offsets : nullptr;
  }

  // For a value that is of no use where it stands. Only an unknown field may have one.
  bool PassOver() {
    if (depth_ == 0) file_.Fail("its header is not a JSON object");
    if (in_metadata_ && depth_ == 1) file_.Fail("its metadata is not an object");
    if (in_metadata_) file_.Fail("its metadata \"", field_, "\" is not a string");
    if (depth_ == 1 || field_ == "dtype") Fail("has no dtype");
    if (ListField() != nullptr) Fail("needs a list of sizes as its ", field_);
    return true;
  }

  SafetensorsEntry Entry() const {
    if (!fields_.dtype) Fail("has no dtype");
    const StoredType* type = FindStoredType(*fields_.dtype);
    if (type == nullptr) Fail("has the unsupported dtype ", *fields_.dtype);
    if (!fields_.shape) Fail("needs a list of sizes as its shape");
    if (!fields_.offsets) Fail("needs a list of sizes as its data_offsets");
    const Shape shape = StoredShape(file_, *fields_.shape);
    const std::vector<int64_t>& offsets = *fields_.offsets;
    if (offsets.size() != 2) Fail("has ", offsets.size(), " data_offsets instead of 2");
    const int64_t bytes = shape.num_elements() * static_cast<int64_t>(type->size);
    if (offsets[1] - offsets[0] != bytes) {
      Fail("needs ", bytes, " bytes as ", type->name, " ", shape, ", but has ",
           offsets[1] - offsets[0]);
    }
    return {type, shape, offsets[0], offsets[1]};
  }

  const InputFile& file_;
  SafetensorsHeader header_;
  int depth_ = 0;
  std::string key_;
  std::string field_;
  Fields fields_;
  bool in_metadata_ = false;
  bool had_metadata_ = false;
};

SafetensorsHeader ReadSafetensorsHeader(InputFile& file) {
  const auto length = ReadLittleEndian<uint64_t>(file, "its header's length");
  if (length > kSafetensorsHeaderLimit) {
    file.Fail("its header has ", length, " bytes; the limit is ", kSafetensorsHeaderLimit);
  }
  const std::string text = ReadStoredText(file, length, "its header");
  // The parser would take a NUL for the end, and ignore what follows.
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    file.Fail("its header is not valid JSON at byte ", zero + 1);
  }
  SafetensorsHeaderBuilder builder(file);
  nlohmann::json::sax_parse(text, &builder);
  return builder.Take();
}

// Throws nlohmann::json::type_error for a key that is not UTF-8. The items are JSON already: a tree
// of nlohmann::json allocates as it is destroyed, and so ends the process if the heap refuses.
std::string JsonObject(const std::map<std::string, std::string>& items) {
  std::string text = "{";
  for (const auto& [key, item] : items) {
    if (text.size() > 1) text += ',';
    text += nlohmann::json(key).dump() + ':' + item;
  }
  return text + '}';
}

std::string JsonOfMetadata(Metadata metadata) {
  for (auto& [key, text] : metadata) text = nlohmann::json(text).dump();
  return JsonObject(metadata);
}

void WarnOfForeignExtension(const std::filesystem::path& path) {
  static constexpr auto kExtensions = std::to_array<std::string_view>(
      {".csv", ".gguf", ".gz",  ".h5",   ".hdf5",   ".json", ".keras",
       ".mat", ".npy",  ".npz", ".onnx", ".params", ".pb",   ".pickle",
       ".pkl", ".pt",   ".pt2", ".pth",  ".tflite", ".zip"});
  static std::array<std::atomic<bool>, kExtensions.size()> warned;
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  const auto known = std::ranges::find(kExtensions, extension);
  if (known == kExtensions.end() || warned[known - kExtensions.begin()].exchange(true)) return;
  std::cerr << Message("tally: warning: ", path.string(),
                       " is written as safetensors, so readers of ", extension,
                       " files cannot open it; name it .safetensors\n");
}

}  // namespace

Metadata ReadSafetensorsMetadata(InputFile& file) { return ReadSafetensorsHeader(file).metadata; }

ArrayFile ReadSafetensors(const SharedFile& shared) {
  InputFile& file = *shared;
  SafetensorsHeader header = ReadSafetensorsHeader(file);
  std::vector<const std::pair<const std::string, SafetensorsEntry>*> in_order;
  in_order.reserve(header.entries.size());
  for (const auto& item : header.entries) in_order.push_back(&item);
  std::ranges::sort(in_order, {}, [](const auto* item) {
    return std::pair(item->second.begin, item->second.end);
  });

  int64_t end = 0;
  for (const auto* item : in_order) {
    const auto& [key, entry] = *item;
    if (entry.begin != end) {
      file.Fail("its data has ", entry.begin > end ? "a gap" : "an overlap", ": \"", key,
                "\" begins at ", entry.begin, " instead of ", end);
    }
    end = entry.end;
  }
  file.Require(end, "its values");

  ArrayFile content{.metadata = std::move(header.metadata)};
  for (const auto* item : in_order) {
    const auto& [key, entry] = *item;
    content.arrays.emplace(key, PassStoredValues(shared, *entry.type, entry.shape));
  }
  file.ExpectEnd();
  return content;
}

FileLayout SafetensorsLayout(const std::filesystem::path& path, const ArrayFile& content) {
  const auto refuse = [&](const auto&... cause) {
    Reject("cannot write ", path.string(), ": ", cause...);
  };
  if (content.arrays.contains(kSafetensorsMetadata))
    refuse("the key ", kSafetensorsMetadata, " is reserved");
  if (content.metadata.size() > kMaxMetadata) {
    refuse("its metadata would have more than ", kMaxMetadata, " items");
  }

  FileLayout layout;
  std::map<std::string, std::string> items;
  size_t end = 0;
  for (const size_t size : {8, 4, 2, 1}) {  // Widest first, which keeps every array aligned.
    for (const auto& [key, array] : content.arrays) {
      if (SizeOf(array.dtype()) != size) continue;
      items[key] = Message(R"({"data_offsets":[)", end, ',', end + array.bytes(), R"(],"dtype":")",
                           StoredTypeOf(array.dtype()).name, R"(","shape":[)",
                           absl::StrJoin(array.shape.dims(), ","), "]}");
      end += array.bytes();
      layout.keys.push_back(key);
    }
  }

  std::string text;
  try {
    if (!content.metadata.empty()) items[kSafetensorsMetadata] = JsonOfMetadata(content.metadata);
    text = JsonObject(items);
  } catch (const nlohmann::json::type_error& error) {
    refuse("a key or its metadata is not UTF-8: ", error.what());
  }
  text.resize((text.size() + 7) / 8 * 8, ' ');
  if (text.size() > kSafetensorsHeaderLimit) {
    refuse("its header would have ", text.size(), " bytes; the limit is ", kSafetensorsHeaderLimit);
  }

  AppendLittleEndian<uint64_t>(layout.header, text.size());
  layout.header += text;
  WarnOfForeignExtension(path);
  return layout;
}

}  // namespace tally::internal
