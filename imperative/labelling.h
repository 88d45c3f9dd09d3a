#pragma once

#include <string_view>

#include "tally/base/label.h"
#include "tally/base/message.h"
#include "tally/base/name.h"

namespace tally::internal {

// The label of a node that this thread makes now. `op` must be a literal.
Label LabelFor(std::string_view op, const Name& name, Role role = Role::kActivation);

// While one lives, every node that this thread makes gets `label`. This is how ordinary operators
// come to allocate under the name of a parameter, or of the node that they differentiate.
class LabelGuard {
 public:
  [[nodiscard]] explicit LabelGuard(Label label);
  ~LabelGuard();
  LabelGuard(const LabelGuard&) = delete;
  LabelGuard& operator=(const LabelGuard&) = delete;

 private:
  Label label_;
  const Label* previous_;
};

// Runs `check`. If that throws InvalidArgument, so does this, with the place in front.
template <typename Check>
decltype(auto) Attributed(const Label& label, std::string_view op, Check&& check) {
  try {
    return check();
  } catch (const InvalidArgument& error) {
    Reject(label.Describe(op), ": ", error.what());
  }
}

// For the checks that a function makes before it has an operator to invoke.
template <typename Check>
decltype(auto) Attributed(const Name& name, std::string_view op, Check&& check) {
  try {
    return check();
  } catch (const InvalidArgument& error) {
    Reject(LabelFor(op, name).Describe(op), ": ", error.what());
  }
}

}  // namespace tally::internal
