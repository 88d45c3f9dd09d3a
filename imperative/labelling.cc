#include "tally/imperative/labelling.h"

#include <utility>

#include "tally/profiler/scope.h"

namespace tally::internal {
namespace {

thread_local const Label* imposed_label = nullptr;

}  // namespace

Label LabelFor(std::string_view op, const Name& name, Role role) {
  if (imposed_label != nullptr) return *imposed_label;
  return {.scope = CurrentScope(),
          .name = name.text().empty() ? SharedText::Static(op) : name.text(),
          .role = role,
          .naming = !name.text().empty()  ? Label::Naming::kByUser
                    : IsLayerOutput(name) ? Label::Naming::kByLayer
                                          : Label::Naming::kByOperator,
          .where = name.where()};
}

LabelGuard::LabelGuard(Label label)
    : label_(std::move(label)), previous_(std::exchange(imposed_label, &label_)) {}

LabelGuard::~LabelGuard() { imposed_label = previous_; }

}  // namespace tally::internal
