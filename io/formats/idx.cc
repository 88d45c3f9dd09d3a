#include <map>

#include "tally/io/formats/array_file.h"
#include "tally/io/formats/stored_values.h"

namespace tally::internal {
namespace {

const StoredType& ReadIdxType(InputFile& file) {
  const std::map<int, std::string_view> names = {{0x08, "U8"},  {0x09, "I8"},  {0x0B, "I16"},
                                                 {0x0C, "I32"}, {0x0D, "F32"}, {0x0E, "F64"}};
  const int code = file.Read(3, "its element type").back();
  if (!names.contains(code)) file.Fail("it is not an IDX file: there is no element type ", code);
  return *FindStoredType(names.at(code));
}

Shape ReadIdxShape(InputFile& file) {
  std::vector<int64_t> dims(file.Read(1, "its rank").front());
  for (int64_t& size : dims) {
    for (const uint8_t byte : file.Read(sizeof(uint32_t), "its shape")) size = size << 8 | byte;
  }
  return StoredShape(file, dims);
}

}  // namespace

StoredArray ReadIdx(const SharedFile& file) {
  const StoredType& type = ReadIdxType(*file);
  StoredArray array = PassStoredValues(file, type, ReadIdxShape(*file), std::endian::big);
  file->ExpectEnd();
  return array;
}

}  // namespace tally::internal
