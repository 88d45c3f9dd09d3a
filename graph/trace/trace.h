#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "tally/graph/ir/ir.h"
#include "tally/imperative/invoke.h"

namespace tally::internal {

// Turns this thread's calls into an Ir while it lives.
class Trace final : public CallRecorder {
 public:
  explicit Trace(uint64_t id = 0) : CallRecorder(id) {}

  // The inputs must be declared before the first call. A real array that a call then uses becomes a
  // further one.
  void AddInput(const NDArray& array, Storage::Kind kind);

  // An input that is a placeholder with the layout of `spec`, gaps included.
  NDArray NewInput(DeviceState& device, const TensorSpec& spec, const Label& label,
                   Storage::Kind kind = Storage::Kind::kBorrowed);

  void Record(const Call& call) override;
  void AddResult(const NDArray& array) { ir_.results.push_back(ValueOf(array)); }

  // Has the present contents of `array`'s buffer outlast the graph. False if they do already.
  bool Save(const NDArray& array);

  // The placeholders that something still holds, each as an array of bytes.
  std::vector<NDArray> HeldPlaceholders() const;

  const std::optional<Device>& device() const { return device_; }  // Empty if no array was seen.

  // The buffers of the inputs that were not declared, each as an array of bytes.
  const std::vector<NDArray>& outside() const { return outside_; }

  Ir Finish() { return Link(std::move(ir_)); }

 private:
  struct Known {
    std::weak_ptr<Buffer> buffer;  // It also keeps another buffer from taking the address.
    ValueId latest = kNoId;
    bool saved = false;
  };

  StorageId StorageOf(const std::shared_ptr<Buffer>& buffer);
  StorageId StorageOf(const ArrayState& array);
  ValueId NewValue(StorageId storage, size_t offset, const TensorSpec& spec);
  ValueId ValueOf(const NDArray& array);

  Ir ir_;
  std::optional<Device> device_;
  std::vector<Known> known_;  // By storage.
  absl::flat_hash_map<const Buffer*, StorageId> storages_;
  std::vector<NDArray> outside_;
};

}  // namespace tally::internal
