// Gives parameters new values, all of them or none.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "tally/nn/block.h"

namespace tally::internal {

// Each key that is missing, extra or misshapen. A shared parameter needs just one.
nn::LoadReport CompareKeys(std::span<const nn::NamedParameter> parameters,
                           const std::map<std::string, Shape>& shapes);

// The same in words.
std::vector<std::string> Mismatches(std::span<const nn::NamedParameter> parameters,
                                    const std::map<std::string, Shape>& shapes);

// Each pair of keys that belong to one shared parameter, and whose values `differ`, in words. Only
// keys that `shapes` has are compared.
std::vector<std::string> Conflicts(
    std::span<const nn::NamedParameter> parameters, const std::map<std::string, Shape>& shapes,
    const std::function<bool(const std::string&, const std::string&)>& differ);

// Gives deferred parameters their memory, and takes it back when it ends, unless it is kept.
class Materialization {
 public:
  Materialization() = default;
  ~Materialization();
  Materialization(const Materialization&) = delete;
  Materialization& operator=(const Materialization&) = delete;

  // Returns the parameter's value, which then has `shape`.
  NDArray Add(const nn::Parameter& parameter, const Shape& shape);
  void Keep() { made_.clear(); }

 private:
  std::vector<nn::Parameter> made_;
};

// Copies each value into the parameter with its key, in place. A mismatch is listed after `who`.
void AssignAll(std::span<const nn::NamedParameter> parameters,
               const std::map<std::string, NDArray>& values, const std::string& who);

}  // namespace tally::internal
