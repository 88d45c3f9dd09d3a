// The intermediate representation: what a trace makes, passes rewrite, and the planner places.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "tally/base/small_vector.h"
#include "tally/imperative/operator.h"

namespace tally::internal {

// Each indexes a list of the Ir.
using StorageId = int;
using ValueId = int;
using NodeId = int;
inline constexpr int kNoId = -1;

// A pass over a large graph would miss the cache for each list that lay elsewhere on the heap.
using Ids = SmallVector<int, 4>;

// A piece of memory, as eager code would have allocated it.
struct Storage {
  enum class Kind {
    kTemporary,  // The graph makes it.
    kBorrowed,   // An input that the caller keeps.
    kDonated,    // An input that the graph may reuse, and free, after its last use.
  };

  size_t bytes = 0;
  Label label;
  Kind kind = Kind::kTemporary;
};

// An array that is written once. A change in place gives a new value in the same storage, which
// stands for all of that storage from then on, even if only a part was written.
struct Value {
  StorageId storage = kNoId;
  size_t offset = 0;  // In bytes.
  TensorSpec spec;
  ValueId replaces = kNoId;  // What the storage held before a change in place.

  // Link sets these.
  NodeId producer = kNoId;  // An input has none.
  Ids users;                // The nodes that read, view or replace it: in order, and each once.
  ValueId replaced_by = kNoId;
  bool escapes = false;  // Whether it is a result, or saved.
};

// A call of an operator, or a view. A view runs nothing: it gives the storage of its one input
// another offset and layout. Views are not nested, and are never replaced.
struct Node {
  bool is_view() const { return op == nullptr; }

  std::shared_ptr<const Operator> op;
  Label label;
  Ids inputs;  // Values, as the outputs are.
  Ids outputs;
  StorageId workspace = kNoId;
  int64_t cost = 0;
  std::vector<Label> fused;  // Of the other nodes whose work it does.
};

inline bool IsNamedByUser(const Node& node) { return node.label.naming == Label::Naming::kByUser; }

// Only the labels that a backward pass gives have a suffix.
inline bool IsBackward(const Label& label) { return *label.suffix != '\0'; }

// The nodes are in the order in which they run, and every reader of a value comes before the node
// that replaces it. A pass may leave values and storages that no node refers to.
struct Ir {
  // The value that `value` is a view of, or else itself.
  ValueId BaseOf(ValueId value) const {
    const NodeId producer = values[value].producer;
    return producer != kNoId && nodes[producer].is_view() ? nodes[producer].inputs[0] : value;
  }
  bool IsUsed(ValueId value) const { return values[value].escapes || !values[value].users.empty(); }
  const Storage& StorageOf(ValueId value) const { return storages[values[value].storage]; }

  std::vector<Storage> storages;
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<ValueId> inputs;  // Each has a storage of its own.
  std::vector<ValueId> results;
  std::vector<ValueId> saved;  // Their storages outlast the graph, for its backward pass.
};

// Works out the def-use edges from the nodes. A pass ends with this.
Ir Link(Ir ir);

// What a plan adds to the text of a graph.
struct Annotations {
  std::vector<std::string> places;         // By storage, or empty.
  std::map<NodeId, std::string> headings;  // Each is a line before its node.
};

// A line for each input and node, in the form that docs/capture.md describes.
std::string Print(const Ir& ir, const Annotations& annotations = {});

}  // namespace tally::internal
