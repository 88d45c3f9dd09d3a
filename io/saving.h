#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "tally/io/formats/array_file.h"
#include "tally/ndarray/array_state.h"

namespace tally::internal {

// Metadata without which Hugging Face's transformers refuses a file of weights.
inline constexpr std::pair<const char*, const char*> kPyTorchFormat = {"format", "pt"};

// The arrays for one file. It copies none of their values.
class PendingSave {
 public:
  using Format = FileLayout(const std::filesystem::path&, const ArrayFile&);
  using ReadValues = absl::FunctionRef<void(const std::string& key, VisitPiece)>;
  using Describe = absl::FunctionRef<Metadata(const StoredArrays&, ReadValues)>;

  // Without a runtime, it is that of the first array that says whether this is a dry run.
  explicit PendingSave(const RuntimeState* runtime = nullptr) : runtime_(runtime) {}

  // Each returns false, and adds nothing, if the key is taken.
  bool Add(const std::string& key, const NDArray& array);
  bool Add(const std::string& key, StoredArray values);

  // Replaces the file whole or not at all, or in a dry run only books that. Waits for the values,
  // and throws where ToVector does.
  void Write(const std::filesystem::path& path, Format& format, const Metadata& metadata);

  // The same, with metadata that depends on the values. They cannot change between the two.
  void Write(const std::filesystem::path& path, Format& format, Describe describe);

 private:
  const RuntimeState* runtime_;
  ArrayFile content_;  // It has no values for `arrays_`.
  std::map<std::string, NDArray> arrays_;
};

}  // namespace tally::internal
