#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "tally/graph/ir/ir.h"

namespace tally::internal {

// What a cached graph keeps of its Ir, in about an eighth of the memory. It has the calls alone,
// and holds each distinct operator, label and layout once. Storages keep their numbers.
class PackedIr {
 public:
  struct Operand {
    StorageId storage;
    uint32_t spec;
    size_t offset;
  };
  struct Call {
    uint32_t op;
    uint32_t label;
    uint32_t first_operand;  // Its inputs, and then its outputs.
    uint32_t input_count;
    uint32_t output_count;
    StorageId workspace;
  };

  explicit PackedIr(const Ir& ir);

  // Enough of the Ir to print it.
  Ir Unpack() const;

  std::span<const Call> calls() const { return calls_; }
  std::span<const Operand> results() const { return results_; }
  std::span<const StorageId> saved() const { return saved_; }
  std::span<const Operand> OperandsOf(const Call& call) const {
    return std::span(operands_).subspan(call.first_operand, call.input_count + call.output_count);
  }

  const Operator& OpOf(const Call& call) const { return *ops_[call.op]; }
  const Label& LabelOf(const Call& call) const { return labels_[call.label]; }
  const TensorSpec& SpecOf(const Operand& operand) const { return specs_[operand.spec]; }
  const Label& LabelOfStorage(StorageId storage) const { return labels_[storage_labels_[storage]]; }
  size_t BytesOf(StorageId storage) const { return storage_bytes_[storage]; }

  // Calls `visit` with the label of each node whose work one of these calls does too.
  template <typename Visit>
  void ForEachFused(size_t begin, size_t end, const Visit& visit) const {
    auto one = std::ranges::lower_bound(fused_, begin, {}, &Fused::call);
    for (; one != fused_.end() && one->call < end; ++one) visit(labels_[one->label]);
  }

  size_t HostBytes() const;

 private:
  struct Input {
    Operand operand;
    Storage::Kind kind;
  };
  struct Fused {
    uint32_t call;
    uint32_t label;
  };

  std::vector<std::shared_ptr<const Operator>> ops_;
  std::vector<Label> labels_;
  std::vector<TensorSpec> specs_;
  std::vector<size_t> storage_bytes_;
  std::vector<uint32_t> storage_labels_;  // Of the inputs, and of those that a call writes.
  std::vector<Input> inputs_;
  std::vector<Call> calls_;
  std::vector<Operand> operands_;
  std::vector<Fused> fused_;
  std::vector<Operand> results_;
  std::vector<StorageId> saved_;
};

// An operator's own size is not known here. A fused one is larger, and most others are smaller.
inline constexpr size_t kOperatorBytes = 256;

// The bytes of the elements of these vectors.
template <typename... Vectors>
size_t ElementBytes(const Vectors&... vectors) {
  return ((vectors.size() * sizeof(typename Vectors::value_type)) + ...);
}

}  // namespace tally::internal
