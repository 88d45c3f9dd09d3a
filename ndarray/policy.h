#pragma once

#include <memory>
#include <string_view>

#include "tally/ndarray/ndarray.h"
#include "tally/ndarray/runtime.h"

namespace tally::internal {

// A dropout with a generator of its own, which one device uses in place of Tally's. Thread-safe.
class DeviceDropout {
 public:
  virtual ~DeviceDropout() = default;

  virtual NDArray Apply(const NDArray& x, double rate, const Name& name) = 0;
  virtual void Reseed() = 0;  // From the runtime's seed, which has changed.
};

// The choices that a runtime makes otherwise when it imitates another framework's memory. The
// defaults are Tally's own.
struct Policy {
  virtual ~Policy() = default;

  virtual std::unique_ptr<DeviceDropout> MakeDropout(DeviceState& /*device*/) const {
    return nullptr;
  }

  bool runs_serially = false;
  bool separates_workspaces = false;     // Whether they have a cache of their own.
  bool activations_save_inputs = false;  // Even those whose gradient reads only the output.
  bool holds_all_gradients = false;      // Even before their first use, and while they are frozen.
  std::string_view activation_scope;     // Under which a dense layer books its activation.
};

// It lives as long as the program. compat/ defines this, and so no other layer knows the choices.
const Policy& PolicyFor(const RuntimeOptions& options);

}  // namespace tally::internal
