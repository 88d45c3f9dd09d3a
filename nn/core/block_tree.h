#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <source_location>
#include <string>
#include <vector>

#include "tally/graph/trace/graph_cache.h"
#include "tally/nn/block.h"

namespace tally::internal {

struct BlockState {
  struct Child {
    std::string name;  // In paths: "dense0".
    std::string key;   // In parameters' keys: "0".
    std::unique_ptr<nn::Block> block;
  };
  struct Member {
    std::string name;
    nn::Parameter parameter;
    bool names_it = false;  // Whether its rows are booked under this block.
  };

  std::string kind;
  std::vector<Child> children;
  std::vector<Member> members;
  std::set<std::string> taken;                // The names and keys of both.
  std::map<std::string, int> unnamed_counts;  // By kind.
  std::shared_ptr<GraphCache> graphs;         // Once hybridized.
  bool is_child = false;
  Generation
      generation;  // It advances when the block gains a member or a child, or is initialized.
  Guarded<bool> frozen;
  SharedText path;  // Empty until Initialize.
  std::optional<Device> device;
};

// The walks over a block and all below it.
class BlockTree {
 public:
  static void Initialize(nn::Block& root, const Device& device, std::source_location where);

  // Parameters and state. A shared one is listed under each of its keys.
  static std::vector<nn::NamedParameter> Members(const nn::Block& root);

  static void SetFrozen(BlockState& block, bool frozen);

  static const BlockState& StateOfChild(const BlockState::Child& child) {
    return child.block->state();
  }

 private:
  struct Initialization;

  static void Place(BlockState& block, std::string path, Initialization& run);
  static void Collect(const BlockState& block, const std::string& prefix,
                      std::vector<nn::NamedParameter>& members);
};

}  // namespace tally::internal
