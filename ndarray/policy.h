#pragma once

#include <string_view>

#include "tally/ndarray/runtime.h"

namespace tally::internal {

// The choices that a runtime makes otherwise when it imitates another framework's memory. The
// defaults are Tally's own.
struct Policy {
  bool runs_serially = false;
  bool separates_workspaces = false;     // Whether they have a cache of their own.
  bool activations_save_inputs = false;  // Even those whose gradient reads only the output.
  bool cudnn_dropout = false;
  std::string_view activation_scope;  // Under which a dense layer books its activation.
};

// It lives as long as the program. compat/ defines this, and so no other layer knows the choices.
const Policy& PolicyFor(const RuntimeOptions& options);

}  // namespace tally::internal
