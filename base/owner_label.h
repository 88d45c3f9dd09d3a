#pragma once

#include <string>
#include <string_view>

#include "tally/base/label.h"
#include "tally/base/shared_text.h"
#include "tally/base/source_line.h"

namespace tally::internal {

inline constexpr int kRoleCount = static_cast<int>(Role::kWorkspace) + 1;

// "activation gradient".
std::string_view ToString(Role role);

// Who an allocation or a task belongs to. Copying one allocates nothing.
struct Label {
  enum class Naming { kByOperator, kByUser, kByLayer, kByParameter, kAsResource };

  SharedText scope;
  SharedText name;
  const char* suffix = "";  // A literal, such as "_backward". A view would enlarge each tape node.
  Role role = Role::kData;
  Naming naming = Naming::kByOperator;  // Where `name` comes from.
  SourceLine where;

  std::string FullName() const;  // With the suffix.
  std::string Path() const;      // "mlp:dense0:weight".
  std::string Source() const;    // "train.cc:42", or empty.

  // How an error in operator `op` begins: "mlp:dense1 (dense)", or "mlp:logits (dense)" for a node
  // that has a name of its own.
  std::string Describe(std::string_view op) const;
};

// Joins with a colon; either part may be empty.
std::string JoinScope(std::string_view outer, std::string_view inner);

}  // namespace tally::internal
