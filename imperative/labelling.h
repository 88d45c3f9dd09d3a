#pragma once

#include "tally/base/message.h"
#include "tally/base/op_scope.h"

namespace tally::internal {

inline Label LabelFor(std::string_view op, const Name& name, Role role = Role::kActivation) {
  return OpScope(op, name, role).label();
}

template <typename Check>
decltype(auto) Attributed(const Label& label, std::string_view op, Check&& check) {
  const OpScope scope(&label, op);
  return check();
}

template <typename Check>
decltype(auto) Attributed(const Name& name, std::string_view op, Check&& check) {
  const OpScope scope(op, name);
  return check();
}

}  // namespace tally::internal
