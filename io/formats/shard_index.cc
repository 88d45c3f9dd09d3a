// The index of safetensors in shards: {"metadata": {...}, "weight_map": {KEY: FILE, ...}}.

#include <array>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>

#include "tally/io/formats/array_file.h"

namespace tally::internal {
namespace {

// Takes the JSON parser's events one by one, so that what is of no use takes no memory. Depth 1 has
// the sections, and depth 2 their items.
class ShardIndexBuilder {
 public:
  explicit ShardIndexBuilder(const InputFile& file) : file_(file) {}

  ShardIndex Take() { return std::move(index_); }

  bool start_object(size_t /*size*/) {
    if (depth_ != 1) PassOver();
    ++depth_;
    return true;
  }

  bool start_array(size_t /*size*/) {
    PassOver();
    if (depth_ == 1) section_.clear();
    ++depth_;
    return true;
  }

  bool end_object() { return end_array(); }
  bool end_array() {
    --depth_;
    return true;
  }

  bool key(std::string& text) {
    if (depth_ == 1) section_ = text;
    key_ = std::move(text);
    return true;
  }

  bool string(std::string& text) {
    if (depth_ != 2 || section_ != kWeightMap) return Note(text);
    // A link is still followed, since Hugging Face's cache is made of links.
    if (text.empty() || text.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      file_.Fail("its weight_map puts \"", key_, "\" in \"", text,
                 "\", which is not the name of a file in its own folder");
    }
    if (!index_.shards.emplace(key_, std::move(text)).second) {
      file_.Fail("it has the key \"", key_, "\" twice");
    }
    return true;
  }

  bool number_unsigned(uint64_t number) { return Note(std::to_string(number)); }
  bool number_integer(int64_t number) { return Note(std::to_string(number)); }
  bool number_float(double /*number*/, const std::string& text) { return Note(text); }
  bool boolean(bool value) { return Note(value ? "true" : "false"); }
  bool null() { return PassOver(); }
  bool binary(nlohmann::json::binary_t& /*bytes*/) { return PassOver(); }

  bool parse_error(size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    file_.Fail("it starts as an index of shards, but is not valid JSON at byte ", position);
  }

 private:
  static constexpr std::string_view kWeightMap = "weight_map";

  // For a value that is no file's name.
  bool PassOver() const {
    if (section_ != kWeightMap || depth_ == 0) return true;
    file_.Fail("its weight_map must be an object that gives a file's name for each key");
  }

  bool Note(const std::string& value) {
    if (depth_ == 2 && section_ == "metadata") index_.metadata[key_] = value;
    return PassOver();
  }

  const InputFile& file_;
  ShardIndex index_;
  int depth_ = 0;
  std::string section_;
  std::string key_;
};

}  // namespace

ShardIndex ReadShardIndex(InputFile& file) {
  constexpr size_t kLimit = 100'000'000;
  std::string text;
  std::array<uint8_t, 4096> piece{};
  while (const size_t count = file.ReadSome(piece)) {
    text.append(reinterpret_cast<const char*>(piece.data()), count);
    if (text.size() > kLimit) file.Fail("it is JSON of more than ", kLimit, " bytes");
  }
  ShardIndexBuilder builder(file);
  // The parser would take a NUL for the end, and ignore what follows.
  if (const size_t zero = text.find('\0'); zero != std::string::npos) {
    builder.parse_error(zero + 1, "", std::exception());
  }
  nlohmann::json::sax_parse(text, &builder);
  ShardIndex index = builder.Take();
  if (index.shards.empty()) {
    file.Fail("it is JSON, but no index of shards: it lists no arrays under \"weight_map\"");
  }
  return index;
}

}  // namespace tally::internal
