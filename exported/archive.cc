#include "tally/exported/archive.h"

#include <cstdint>
#include <optional>

#include "tally/exported/schema.h"

namespace tally::internal::exported {
namespace {

constexpr int kSchemaMajor = 8;
constexpr uint64_t kMostJsonBytes = uint64_t{64} << 20;
constexpr int kMostJsonLevels = 256;                 // A nested graph takes seven.
constexpr int64_t kMostRepeated = int64_t{1} << 24;  // Elements of a tensor that is expanded.

// The stored elements from a tensor's first to its last. A double cannot overflow, and is exact for
// all that a file can hold.
double StoredExtent(const TensorSpec& spec) {
  if (spec.size() == 0) return 0;
  double extent = 1;
  for (int axis = 0; axis < spec.shape.rank(); ++axis) {
    extent += static_cast<double>(spec.shape[axis] - 1) * static_cast<double>(spec.strides[axis]);
  }
  return extent;
}

}  // namespace

Pt2Archive::Pt2Archive(const std::filesystem::path& path)
    : zip_(std::make_shared<ZipArchive>(std::make_shared<InputFile>(path))) {
  // All lies in one folder, which is called after the file.
  for (size_t i = 0; const std::string& name : zip_->names()) {
    members_.emplace(name.substr(name.find('/') + 1), i++);
  }
  RequireKnownLayout();
  program_ = ReadJson("models/model.json");
  if (const int64_t major = WholeOf(program_->at("schema_version").at("major"));
      major != kSchemaMajor) {
    Reject("its schema has major version ", major, ", but Tally reads version ", kSchemaMajor,
           ", which PyTorch 2.9 to 2.14 write");
  }
  weights_ = ReadJson("data/weights/model_weights_config.json");
  constants_ = ReadJson("data/constants/model_constants_config.json");
}

StoredTensor Pt2Archive::FindTensor(const std::string& key, const ValueInfo& declared) {
  const bool is_weight = weights_->at("config").contains(key);
  const Json& payload = (is_weight ? weights_ : constants_)->at("config").at(key);
  if (payload.at("use_pickle").get<bool>()) {
    Reject(key, " is pickled, as a subclass of Tensor is; export the model with plain tensors");
  }
  const Json& meta = payload.at("tensor_meta");
  const std::optional<TensorSpec> spec = ExampleSpec(meta);
  if (!spec || declared.dtype != spec->dtype || declared.shape != spec->shape) {
    Reject("the graph and the weights differ in the type or the shape of ", key);
  }
  const SharedFile& file =
      Open((is_weight ? "data/weights/" : "data/constants/") + TextOf(payload.at("path_name")));
  const StoredType& type = TypeOf(meta);
  const int64_t first = spec->size() == 0 ? 0 : WholeOf(meta.at("storage_offset").at("as_int"));
  const double extent = StoredExtent(*spec);
  const double bytes = (static_cast<double>(first) + extent) * static_cast<double>(type.size);
  if (first < 0 || bytes > static_cast<double>(file->stored_length())) {
    file->Fail(key, " is ", spec->shape, " and needs ", Exactly(bytes), " bytes, but there are ",
               file->stored_length());
  }
  if (spec->size() > kMostRepeated && static_cast<double>(spec->size()) > extent) {
    file->Fail(key, " repeats a few values to fill ", spec->shape, "; make it contiguous");
  }
  return {.key = key,
          .requires_grad = meta.at("requires_grad").get<bool>(),
          .spec = *spec,
          .elements = {&type, {static_cast<int64_t>(extent)}, file, first * type.size}};
}

void Pt2Archive::RequireKnownLayout() {
  if (members_.contains("data.pkl")) {
    Reject("it is a pickle from torch.save or TorchScript; write it with torch.export.save");
  }
  if (members_.contains("serialized_exported_program.json") ||
      members_.contains("data/weights/model.pt")) {
    Reject("its weights are pickled; export it again with PyTorch 2.9 or later");
  }
  if (members_.contains("byteorder") && ReadText("byteorder") != "little") {
    Reject("its tensors are not little-endian");
  }
}

const SharedFile& Pt2Archive::Open(const std::string& name) {
  const auto member = members_.find(name);
  if (member == members_.end()) Reject("it has no ", name, ", as a file of torch.export.save has");
  SharedFile& file = opened_[name];
  if (!file) file = zip_->Open(member->second);
  return file;
}

std::string Pt2Archive::ReadText(const std::string& name) {
  InputFile& file = *Open(name);
  if (file.stored_length() > kMostJsonBytes) {
    file.Fail("it declares ", file.stored_length(), " bytes; the limit is ",
              FormatBytes(kMostJsonBytes));
  }
  std::string text = ReadStoredText(file, file.stored_length(), "its text");
  file.ExpectEnd();
  return text;
}

JsonDocument Pt2Archive::ReadJson(const std::string& name) {
  return {*Open(name), ReadText(name), kMostJsonLevels};
}

}  // namespace tally::internal::exported
