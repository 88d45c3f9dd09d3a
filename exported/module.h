#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tally/nn/block.h"

namespace tally {

namespace internal::exported {
class Interpreter;
}  // namespace internal::exported

namespace nn {

// An input of an exported model.
struct ExportedInput {
  // One axis of an input, with the sizes that it may have.
  struct Axis {
    int64_t example = 0;  // Its size when the model was exported.
    std::string symbol;   // Empty if the size is fixed. Axes with one symbol have one size.
    int64_t least = 0;
    std::optional<int64_t> most = std::nullopt;
  };

  std::string name;
  DType dtype = DType::kFloat32;
  std::vector<Axis> axes;
};

// The model in a file of torch.export.save. Its blocks are PyTorch's modules, and its keys are
// those of state_dict. It takes and returns the model's tensors, in PyTorch's flattened order.
class ExportedModule : public Block {
 public:
  // Reads the graph, and keeps the file open until Initialize has read the weights. Throws IoError
  // if the file is not sound, or with a list of all that the model uses and Tally lacks.
  explicit ExportedModule(const std::filesystem::path& path);

  ExportedModule(ExportedModule&& other) noexcept;
  ~ExportedModule() override;

  std::vector<ExportedInput> inputs() const;

  // The block of a module, such as "encoder.layer.0", to freeze it or to list its parameters. It
  // cannot be called by itself. Throws InvalidArgument if there is none.
  Block& Submodule(std::string_view path);

 private:
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override;
  internal::exported::Interpreter& interpreter() const;

  std::unique_ptr<internal::exported::Interpreter> interpreter_;
};

}  // namespace nn
}  // namespace tally
