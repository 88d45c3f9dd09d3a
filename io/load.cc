#include "tally/io/load.h"

#include "tally/io/idx.h"
#include "tally/ops/creation.h"

namespace tally::io {

std::map<std::string, NDArray> Load(const Device& device, const std::filesystem::path& path,
                                    const Name& name) {
  internal::InputFile file(path);
  const internal::HostArray array = internal::ReadIdx(file);
  return {
      {"0", internal::FromHost(
                device, array.dtype, array.bytes.data(), array.shape.num_elements(), array.shape,
                name.text().empty() ? Name(path.filename().string(), name.where()) : name)}};
}

}  // namespace tally::io
