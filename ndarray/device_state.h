#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <source_location>
#include <string>

#include "tally/backend/backend.h"
#include "tally/ndarray/device.h"
#include "tally/storage/buffer.h"

namespace tally::internal {

struct RuntimeState;

struct DeviceState {
  DeviceState(RuntimeState& runtime, std::string name, Target target,
              std::unique_ptr<Backend> backend);
  ~DeviceState();

  // Both keep the whole runtime alive. While this thread traces, a buffer is a placeholder.
  Device Handle();
  std::shared_ptr<Buffer> NewBuffer(size_t bytes, const Label& label,
                                    const LedgerParts& parts = nullptr);

  // Whether the thread that calls a ready kernel should launch it. On a GPU that takes no longer
  // than pushing it would, unless the launch has to wait for a verdict on indices.
  bool PrefersCaller(int64_t cost, bool checks_indices) const;

  // Where the target asks for cuDNN's dropout, leases and seeds its generator, once.
  void PrepareCudnnDropout(std::source_location where);
  void ReseedCudnn();

  RuntimeState& runtime;
  const std::string name;
  const Target target;
  const std::unique_ptr<Backend> backend;
  Pool pool;

 private:
  void SeedDropoutState();

  std::mutex dropout_mutex_;
  std::optional<Lease> dropout_state_;  // Not a Buffer, which would keep the runtime alive.
};

}  // namespace tally::internal
