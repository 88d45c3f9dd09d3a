#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "tally/io/formats/array_file.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal {
namespace {

// A record of version 0 has no magic number: it starts with its rank.
int MxnetVersion(uint32_t first_word) {
  constexpr uint32_t kVersion1 = 0xF993FAC8;
  return first_word >= kVersion1 && first_word <= kVersion1 + 2
             ? static_cast<int>(first_word - kVersion1) + 1
             : 0;
}

const StoredType& ReadMxnetType(InputFile& file) {
  constexpr std::array<std::string_view, 8> kNames = {"F32", "F64", "F16", "U8",
                                                      "I32", "I8",  "I64", "BOOL"};
  const auto code = ReadLittleEndian<uint32_t>(file, "an array's type");
  if (code >= kNames.size()) file.Fail("it has the unsupported dtype ", code);
  return *FindStoredType(kNames[code]);
}

// Nothing, for a record that stands for no array.
std::optional<StoredArray> ReadMxnetRecord(const SharedFile& shared) {
  InputFile& file = *shared;
  const auto first_word = ReadLittleEndian<uint32_t>(file, "an array's version");
  const int version = MxnetVersion(first_word);
  if (version >= 2 && ReadLittleEndian<int32_t>(file, "an array's storage type") != 0) {
    file.Fail("it has a sparse array; only dense ones can be read");
  }
  const int64_t rank =
      version == 0 ? int64_t{first_word} : ReadLittleEndian<int32_t>(file, "an array's rank");
  if (rank == 0 && version < 3) return std::nullopt;
  RequireStoredRank(file, rank);
  std::vector<int64_t> dims(rank);
  for (int64_t& size : dims) {
    size = version == 0 ? ReadLittleEndian<uint32_t>(file, "a shape")
                        : ReadLittleEndian<int64_t>(file, "a shape");
  }
  file.Read(2 * sizeof(int32_t), "an array's device");
  const StoredType& type = ReadMxnetType(file);
  return PassStoredValues(shared, type, StoredShape(file, dims));
}

std::string ReadMxnetName(InputFile& file) {
  return ReadStoredText(file, ReadLittleEndian<uint64_t>(file, "a name's length"), "a name");
}

}  // namespace

ArrayFile ReadMxnetParams(const SharedFile& shared) {
  InputFile& file = *shared;
  constexpr uint64_t kMaxArrays = 1'000'000;
  file.Read(kMxnetMagic.size() + sizeof(uint64_t), "its header");
  const auto count = ReadLittleEndian<uint64_t>(file, "its number of arrays");
  if (count > kMaxArrays) file.Fail("it declares ", count, " arrays; the limit is ", kMaxArrays);
  file.Require(count * sizeof(uint32_t), "its arrays");
  std::vector<std::optional<StoredArray>> records;
  while (records.size() < count) records.push_back(ReadMxnetRecord(shared));

  const auto names = ReadLittleEndian<uint64_t>(file, "its number of names");
  if (names != 0 && names != count) file.Fail("it has ", names, " names for ", count, " arrays");
  ArrayFile content;
  for (size_t i = 0; i < count; ++i) {
    const std::string key = names == 0 ? std::to_string(i) : ReadMxnetName(file);
    std::optional<StoredArray>& record = records[i];
    if (record && !content.arrays.emplace(key, std::move(*record)).second) {
      file.Fail("it has the key \"", key, "\" twice");
    }
  }
  file.ExpectEnd();
  return content;
}

}  // namespace tally::internal
