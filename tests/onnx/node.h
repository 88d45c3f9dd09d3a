#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include "tally/tally.h"

namespace tally::testing {

using OnnxInts = std::vector<int64_t>;

inline constexpr double kOnnxInfinity = std::numeric_limits<double>::infinity();

// The case needs what Tally lacks. The text names that, and is the same for all such cases.
struct OnnxInexpressible : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

// One ONNX operator with its inputs. It notes which attributes have been read, so that none can be
// overlooked.
struct OnnxNode {
  bool HasInput(size_t index) const { return index < inputs.size() && inputs[index].defined(); }
  const NDArray& operator[](size_t index) const { return inputs.at(index); }

  template <typename T>
  T Get(const std::string& attribute, const T& fallback) {
    unread.erase(attribute);
    return attributes.value(attribute, fallback);
  }

  // For an attribute that has no bearing on the outputs that Tally gives.
  void PassOver(const std::string& attribute) { unread.erase(attribute); }

  int opset;
  std::vector<NDArray> inputs;  // Undefined where an optional one is left out.
  nlohmann::json attributes;
  std::set<std::string> unread;
  size_t output_count = 1;
  std::vector<NDArray> later_outputs = {};  // As many of those after the first as Tally can give.
};

// The first output of the operator `op`, by Tally's public API. Throws if it cannot be mapped.
NDArray RunOnnxNode(const std::string& op, OnnxNode& node);

using OnnxMappings = std::map<std::string, NDArray (*)(OnnxNode&)>;
OnnxMappings OnnxElementwiseMappings();
OnnxMappings OnnxMovementMappings();

int OnnxAxis(OnnxNode& node, int fallback);  // The attribute `axis`, never negative.
OnnxInts OnnxDims(const NDArray& x);
std::vector<int> OnnxAllAxes(const NDArray& x);

NDArray OnnxAttention(OnnxNode& node);
NDArray OnnxRotaryEmbedding(OnnxNode& node);
NDArray OnnxLstm(OnnxNode& node);

NDArray OnnxConv(OnnxNode& node);
NDArray OnnxConvTranspose(OnnxNode& node);
NDArray OnnxResize(OnnxNode& node);
NDArray OnnxLpPool(OnnxNode& node);
NDArray OnnxMaxPool(OnnxNode& node);
NDArray OnnxAveragePool(OnnxNode& node);

}  // namespace tally::testing
