#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "tally/ndarray/ndarray.h"

namespace tally::io {

// The arrays in a file, whose format is told by its content. An IDX file, plain or gzip, holds one,
// under the key "0"; its 8- and 16-bit signed integers become int32. Unless `name` has a text, the
// profiler calls the arrays after the file.
//
// Throws IoError, with the path and the cause, unless the whole file is sound.
std::map<std::string, NDArray> Load(const Device& device, const std::filesystem::path& path,
                                    const Name& name = {});

}  // namespace tally::io
