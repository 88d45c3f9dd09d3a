#include "tally/io/saving.h"

#include <ostream>
#include <vector>

#include "tally/base/guards.h"
#include "tally/base/write_file.h"
#include "tally/io/dry_saves.h"
#include "tally/io/file_buffer.h"

namespace tally::internal {

bool PendingSave::Add(const std::string& key, const NDArray& array) {
  if (runtime_ == nullptr) runtime_ = &StateOf(array).device->runtime;
  if (!Add(key, StoredArray::Held(array.dtype(), array.shape()))) return false;
  arrays_.emplace(key, array);
  return true;
}

bool PendingSave::Add(const std::string& key, StoredArray values) {
  return content_.arrays.emplace(key, std::move(values)).second;
}

void PendingSave::Write(const std::filesystem::path& path, Format& format,
                        const Metadata& metadata) {
  Write(path, format, [&](const StoredArrays&, ReadValues) { return metadata; });
}

void PendingSave::Write(const std::filesystem::path& path, Format& format, Describe describe) {
  RejectWhileTracing("Save");
  std::vector<NDArray> sources;
  sources.reserve(arrays_.size());
  for (const auto& [key, array] : arrays_) sources.push_back(array);
  const FileBuffer buffer(sources, IsDry(runtime_));

  if (IsDry(runtime_)) {
    content_.metadata = describe(content_.arrays, [](const std::string&, VisitPiece) {});
    format(path, content_);  // It refuses what a real run would.
    // A .npy keeps no key.
    if (&format == &NpyLayout) content_.arrays = {{"0", content_.arrays.begin()->second}};
    return NoteDrySave(*runtime_, path, content_);
  }
  const auto read = [&](const std::string& key, VisitPiece visit) {
    const auto array = arrays_.find(key);
    if (array == arrays_.end()) return content_.arrays.at(key).ForEachPiece(visit);
    buffer.Read(array->second, visit);
  };
  buffer.WhileReading([&] {
    content_.metadata = describe(content_.arrays, read);
    const FileLayout layout = format(path, content_);
    WriteFile(path, [&](std::ostream& out) {
      out << layout.header;
      for (const std::string& key : layout.keys) {
        read(key, [&](std::span<const uint8_t> piece) {
          out.write(reinterpret_cast<const char*>(piece.data()), std::ssize(piece));
        });
      }
    });
  });
}

}  // namespace tally::internal
