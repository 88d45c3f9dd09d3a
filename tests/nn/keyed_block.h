#pragma once

#include <map>
#include <string>
#include <vector>

#include "tally/nn/block.h"

namespace tally::testing {

// One parameter under each key. They are all the same one if `tied`.
class KeyedBlock : public nn::Block {
 public:
  KeyedBlock(const Device& device, const std::vector<std::string>& keys, bool tied,
             double value = 1)
      : Block("keyed") {
    for (const std::string& key : keys) {
      if (tied && !at.empty()) {
        at.emplace(key, AddParameter(key, at.begin()->second));
      } else {
        at.emplace(key, AddParameter(key, {1}, nn::Constant(value)));
      }
    }
    Initialize(device);
  }

  std::map<std::string, nn::Parameter> at;
};

}  // namespace tally::testing
