#include "tally/io/load.h"

#include "tally/base/message.h"
#include "tally/io/formats/array_file.h"

namespace tally::io {

std::map<std::string, NDArray> Load(const Device& device, const std::filesystem::path& path,
                                    const Name& name) {
  internal::ArrayFile content = internal::ReadArrayFile(path);
  const bool lone = content.arrays.size() == 1;
  const std::string given(name.text().view());
  const auto row_name = [&](const std::string& key) {
    if (!given.empty()) return lone ? given : given + "." + key;
    return lone && key == "0" ? path.filename().string() : key;
  };

  std::map<std::string, NDArray> arrays;
  while (!content.arrays.empty()) {
    // Taken out, so that the host's copy goes as soon as the device has its own.
    const auto entry = content.arrays.extract(content.arrays.begin());
    arrays.emplace(entry.key(), internal::ToDevice(device, entry.mapped(),
                                                   Name(row_name(entry.key()), name.where())));
  }
  return arrays;
}

void Save(const std::filesystem::path& path, const std::map<std::string, NDArray>& arrays) {
  if (path.extension() == ".npy") {
    if (arrays.size() != 1) {
      internal::Reject("cannot write ", path.string(), ": a .npy holds one array, not ",
                       arrays.size());
    }
    return internal::WriteNpy(path, internal::ToHost(arrays.begin()->second));
  }
  internal::ArrayFile content;
  for (const auto& [key, array] : arrays) content.arrays.emplace(key, internal::ToHost(array));
  internal::WriteSafetensors(path, content);
}

}  // namespace tally::io
