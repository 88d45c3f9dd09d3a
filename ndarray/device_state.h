#pragma once

#include <cstdint>
#include <memory>
#include <string>

#include "tally/backend/backend.h"
#include "tally/ndarray/device.h"
#include "tally/ndarray/policy.h"
#include "tally/storage/buffer.h"

namespace tally::internal {

struct RuntimeState;

struct DeviceState {
  DeviceState(RuntimeState& runtime, std::string name, Target target,
              std::unique_ptr<Backend> backend);

  // Both keep the whole runtime alive. While this thread traces, a buffer is a placeholder.
  Device Handle();
  std::shared_ptr<Buffer> NewBuffer(size_t bytes, const Label& label,
                                    const LedgerParts& parts = nullptr);

  // Whether the thread that calls a ready kernel should launch it. On a GPU that takes no longer
  // than pushing it would, unless the launch has to wait for its indices to be checked.
  bool PrefersCaller(int64_t cost, bool checks_indices) const;

  RuntimeState& runtime;
  const std::string name;
  const Target target;
  const std::unique_ptr<Backend> backend;
  Pool pool;
  const std::unique_ptr<DeviceDropout> dropout;  // Null unless the runtime's policy has one.
};

}  // namespace tally::internal
