#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <utility>
#include <vector>

#include "tally/exported/aten/call.h"
#include "tally/exported/module_tree.h"

namespace tally::internal::exported {

// Runs a model by calling Tally's operators, so a capture sees it as it would a net written by
// hand. Thread-safe.
class Interpreter {
 public:
  // `model` is functional, and has nothing that is unsupported.
  Interpreter(BlockState& root, Model model);

  const Model& model() const { return model_; }
  const ModuleTree& tree() const { return tree_; }

  std::vector<NDArray> Run(std::span<const NDArray> inputs);

 private:
  struct Step {
    const Node& node;
    const AtenOp& op;
    const BlockState& block;
    bool constant = false;  // Whether its results follow from the inputs' shapes alone.
    std::vector<ValueId> last_uses;
    std::vector<ValueId> unused_results;
  };

  // The constants that other steps use, for one device and one set of the inputs' shapes.
  struct Constants {
    Device device;
    std::vector<Shape> shapes;
    std::vector<std::pair<ValueId, Datum>> data;
  };

  void FindConstants();
  void FindLastUses();
  void CheckInputs(std::span<const NDArray> inputs) const;
  void RunStep(const Step& step, std::span<Datum> data, const Device& device) const;
  void StoreUpdates(std::span<const Datum> data) const;

  Model model_;
  ModuleTree tree_;
  std::vector<Step> steps_;
  std::vector<bool> kept_;  // By value, whether it belongs in Constants.

  std::mutex mutex_;
  std::shared_ptr<const Constants> constants_;  // For the last call's shapes.
};

}  // namespace tally::internal::exported
