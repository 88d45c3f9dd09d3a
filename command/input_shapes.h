#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tally/exported/module.h"

namespace tally::command {

// The shapes of a model's inputs: those of its example, changed by --batch and --shape. The batch
// is the first dynamic axis.
class InputShapes {
 public:
  // Throws InvalidArgument for sizes that the export does not allow, or that contradict each other.
  InputShapes(std::vector<nn::ExportedInput> inputs, std::optional<int64_t> batch,
              std::span<const std::string> shapes);

  const std::vector<nn::ExportedInput>& inputs() const { return inputs_; }
  Shape ShapeOf(const nn::ExportedInput& input, int64_t batch) const;

  // Without a dynamic axis, all three are the first size of the first input.
  int64_t batch() const { return batch_; }
  int64_t least_batch() const { return least_batch_; }
  int64_t most_batch() const { return most_batch_; }

  // "axis 0 of input_ids", or empty if no axis is dynamic.
  const std::string& batch_axis() const { return batch_axis_; }

 private:
  struct Given {
    int64_t size;
    std::string by;  // The option.
  };

  void FindBatch();
  void SetShape(const std::string& text, size_t& unnamed);
  void FollowGivenSizes(const nn::ExportedInput& input);
  void SetSize(const nn::ExportedInput& input, size_t index, int64_t size, const std::string& by);

  std::vector<nn::ExportedInput> inputs_;
  std::map<std::string, Given> given_;  // By symbol.
  std::string batch_symbol_;
  std::string batch_axis_;
  int64_t batch_ = 1;
  int64_t least_batch_ = 1;
  int64_t most_batch_ = 1;
};

inline constexpr const char* kHowToExportABatch =
    "For a batch of any size, export an example of at least 2, with "
    "dynamic_shapes=({0: torch.export.Dim.AUTO},) and such an entry for each input.";

}  // namespace tally::command
