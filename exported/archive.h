#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "tally/exported/model.h"
#include "tally/io/formats/zip_archive.h"
#include "tally/io/json_document.h"

namespace tally::internal::exported {

// The zip archive of torch.export.save: a program in JSON, and raw tensors. Its pickles, such as
// the example's inputs, are never opened. It throws as ReadModel does, or Json::exception.
class Pt2Archive {
 public:
  // Refuses a layout or a schema that Tally cannot read.
  explicit Pt2Archive(const std::filesystem::path& path);

  const nlohmann::json& program() const { return *program_; }

  // Finds where a tensor lies, and checks that against what the graph declares. It reads no value.
  StoredTensor FindTensor(const std::string& key, const ValueInfo& declared);

 private:
  void RequireKnownLayout();
  const SharedFile& Open(const std::string& name);
  std::string ReadText(const std::string& name);
  JsonDocument ReadJson(const std::string& name);

  const std::shared_ptr<ZipArchive> zip_;
  std::map<std::string, size_t> members_;
  std::map<std::string, SharedFile> opened_;
  JsonDocument program_;
  JsonDocument weights_;
  JsonDocument constants_;
};

}  // namespace tally::internal::exported
