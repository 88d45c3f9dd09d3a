#pragma once

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <vector>

#include "tally/tally.h"

namespace tally::testing {

using OnnxInts = std::vector<int64_t>;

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

  // For an attribute that has no bearing on the first output.
  void PassOver(const std::string& attribute) { unread.erase(attribute); }

  int opset;
  std::vector<NDArray> inputs;  // Undefined where an optional one is left out.
  nlohmann::json attributes;
  std::set<std::string> unread;
};

// The first output of the operator `op`, by Tally's public API. Throws if it cannot be mapped.
NDArray RunOnnxNode(const std::string& op, OnnxNode& node);

NDArray OnnxConv(OnnxNode& node);
NDArray OnnxMaxPool(OnnxNode& node);
NDArray OnnxAveragePool(OnnxNode& node);

}  // namespace tally::testing
