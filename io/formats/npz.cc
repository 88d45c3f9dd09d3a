#include <zip.h>

#include <memory>
#include <string>

#include "tally/io/formats/array_file.h"

namespace tally::internal {
namespace {

using NpzArchive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

NpzArchive OpenNpz(const InputFile& file) {
  int code = 0;
  NpzArchive archive(zip_open(file.path().c_str(), ZIP_RDONLY, &code), zip_discard);
  if (archive) return archive;
  zip_error_t error;
  zip_error_init_with_code(&error, code);
  const std::string cause = zip_error_strerror(&error);
  zip_error_fini(&error);
  file.Fail("it is a truncated or damaged zip archive: ", cause);
}

HostArray ReadNpzMember(const InputFile& file, zip_t* archive, const zip_stat_t& entry) {
  const auto fail = [&](const char* cause) {
    file.Fail(entry.name, " cannot be unpacked: ", cause);
  };
  // Other methods, such as bzip2, can expand a million times over.
  if (entry.comp_method != ZIP_CM_STORE && entry.comp_method != ZIP_CM_DEFLATE) {
    fail("it is neither stored nor deflated");
  }
  const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> stream(
      zip_fopen_index(archive, entry.index, 0), zip_fclose);
  if (!stream) fail(zip_strerror(archive));
  // libzip verifies the CRC when a read reaches the end, as ReadNpy's last one does.
  InputFile member(file, entry.name, entry.size, [&](std::span<uint8_t> out) {
    const zip_int64_t count = zip_fread(stream.get(), out.data(), out.size());
    if (count < 0) fail(zip_file_strerror(stream.get()));
    return static_cast<size_t>(count);
  });
  return ReadNpy(member);
}

}  // namespace

ArrayFile ReadNpz(const InputFile& file) {
  constexpr std::string_view kExtension = ".npy";
  const NpzArchive archive = OpenNpz(file);
  ArrayFile content;
  // Members that shared their bytes could unpack to any multiple of the file's length.
  uint64_t unclaimed = file.stored_length();
  for (zip_int64_t i = 0; i < zip_get_num_entries(archive.get(), 0); ++i) {
    zip_stat_t entry;
    if (zip_stat_index(archive.get(), i, 0, &entry) != 0) file.Fail(zip_strerror(archive.get()));
    if (entry.comp_size > unclaimed) file.Fail("its members declare more bytes than it has");
    unclaimed -= entry.comp_size;

    std::string key = entry.name;
    if (key.ends_with("/data.pkl")) {
      file.Fail("it is a pickle from torch.save; save it with safetensors.torch.save_file");
    }
    if (key.ends_with(kExtension)) key.resize(key.size() - kExtension.size());
    if (content.arrays.contains(key)) file.Fail("it has the key \"", key, "\" twice");
    content.arrays.emplace(key, ReadNpzMember(file, archive.get(), entry));
  }
  return content;
}

}  // namespace tally::internal
