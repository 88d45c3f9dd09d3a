#include "tally/exported/module.h"

#include <new>
#include <utility>

#include "tally/base/heap.h"
#include "tally/exported/interpreter.h"

namespace tally {
namespace internal::exported {
namespace {

std::string KindFor(const std::filesystem::path& path) {
  return path.stem().empty() ? "model" : path.stem().string();
}

std::unique_ptr<Interpreter> Import(const std::filesystem::path& path, BlockState& root) try {
  Model model = ReadModel(path);
  Functionalize(model);
  Simplify(model);
  const std::vector<std::string> unsupported = FindUnsupported(model);
  if (unsupported.empty()) return std::make_unique<Interpreter>(root, std::move(model));
  std::string list;
  for (const std::string& line : unsupported) list += "\n  " + Legible(line);
  Reject<IoError>(
      "cannot run ", path.string(),
      "; rewrite these calls with other operators, or export the model without them:", list);
} catch (const InvalidArgument& error) {
  FailToRead(path, error.what());
}

}  // namespace
}  // namespace internal::exported

namespace nn {

ExportedModule::ExportedModule(const std::filesystem::path& path) try
    : Block(internal::exported::KindFor(path)), interpreter_(internal::ReadWithinMemory(path, [&] {
        return internal::exported::Import(path, internal::BlockTree::StateOfBlock(*this));
      })) {
} catch (const std::bad_alloc&) {
  internal::ThrowOutOfHeap();
}

ExportedModule::ExportedModule(ExportedModule&& other) noexcept = default;

ExportedModule::~ExportedModule() = default;

internal::exported::Interpreter& ExportedModule::interpreter() const {
  if (!interpreter_) internal::Reject("the ExportedModule was moved from");
  return *interpreter_;
}

std::vector<ExportedInput> ExportedModule::inputs() const { return interpreter().model().inputs; }

Block& ExportedModule::Submodule(std::string_view path) {
  const auto& blocks = interpreter().tree().blocks;
  const auto found = blocks.find(path);
  if (found == blocks.end()) {
    internal::Reject("the model has no module '", path, "'; Summary() lists those that it has");
  }
  return *found->second;
}

std::vector<NDArray> ExportedModule::ForwardMany(std::span<const NDArray> inputs) {
  return interpreter().Run(inputs);
}

}  // namespace nn
}  // namespace tally
