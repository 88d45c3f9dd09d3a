#pragma once

#include <optional>
#include <string_view>
#include <utility>

#include "tally/base/context.h"
#include "tally/base/label.h"
#include "tally/base/name.h"

namespace tally::internal {

// Says whose work this thread is doing. While one lives, what the thread allocates has its label,
// so an operator that is made of others books under one name. If the innermost one names an
// operator, each InvalidArgument that Reject throws begins with its place: "mlp:dense1 (dense): ".
class OpScope {
 public:
  // For a call of `op`, which must be a literal. Inside another scope it keeps that one's label.
  [[nodiscard]] OpScope(std::string_view op, const Name& name, Role role = Role::kActivation)
      : op_(op), label_(outer_ != nullptr ? outer_->label_ : NewLabel(name, role)) {
    context.op = this;
  }

  // For work under a label that exists, such as a parameter's or that of a node on the tape.
  [[nodiscard]] explicit OpScope(Label label, std::string_view op = {})
      : own_label_(std::move(label)), op_(op), label_(&*own_label_) {
    context.op = this;
  }

  // The same without a copy. `label` must outlive the scope.
  [[nodiscard]] OpScope(const Label* label, std::string_view op) : op_(op), label_(label) {
    context.op = this;
  }

  ~OpScope() { context.op = outer_; }
  OpScope(const OpScope&) = delete;
  OpScope& operator=(const OpScope&) = delete;

  const Label& label() const { return *label_; }
  std::string_view op() const { return op_; }

 private:
  const Label* NewLabel(const Name& name, Role role) {
    const bool named = !name.text().empty();
    return &own_label_.emplace(CurrentScope(), named ? name.text() : SharedText::Static(op_),
                               std::string_view(), role,
                               named                 ? Label::Naming::kByUser
                               : IsLayerOutput(name) ? Label::Naming::kByLayer
                                                     : Label::Naming::kByOperator,
                               name.where());
  }

  const OpScope* const outer_ = context.op;
  std::optional<Label> own_label_;
  const std::string_view op_;
  const Label* const label_;
};

}  // namespace tally::internal
