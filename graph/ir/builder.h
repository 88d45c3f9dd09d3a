#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "tally/graph/ir/ir.h"

namespace tally::internal {

// An array as eager code knows it: a part of a storage, whatever that holds at the time.
struct StorageView {
  bool operator==(const StorageView&) const = default;

  StorageId storage = kNoId;
  size_t offset = 0;  // In bytes.
  TensorSpec spec;
};

// Makes an Ir from calls that read and write storages. Readers of equal views get the same value,
// so passes can compare ids.
class IrBuilder {
 public:
  // Makes room for a graph with this many operands, each of which adds at most a value and a node.
  void Reserve(size_t operands) {
    ir_.values.reserve(operands);
    ir_.nodes.reserve(operands);
  }

  StorageId AddStorage(Storage storage);
  Storage& storage(StorageId id) { return ir_.storages[id]; }
  bool IsWritten(StorageId storage) const { return latest_[storage] != kNoId; }

  void AddInput(const StorageView& input) { ir_.inputs.push_back(Write(input)); }

  // Gives `call`, which has no operands yet, these inputs and outputs, and appends it.
  void AddCall(Node call, std::span<const StorageView> inputs,
               std::span<const StorageView> outputs);

  void AddResult(const StorageView& result) { ir_.results.push_back(Read(result)); }
  void Save(StorageId storage) { ir_.saved.push_back(latest_[storage]); }

  Ir Finish() && { return Link(std::move(ir_)); }

 private:
  ValueId NewValue(const StorageView& operand);
  ValueId Read(const StorageView& operand);
  ValueId Write(const StorageView& operand);

  Ir ir_;
  std::vector<ValueId> latest_;                               // By storage.
  std::multimap<std::pair<ValueId, size_t>, ValueId> views_;  // By base and offset.
};

}  // namespace tally::internal
