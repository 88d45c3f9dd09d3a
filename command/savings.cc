#include "command/savings.h"

#include <algorithm>
#include <functional>
#include <map>
#include <string>

#include "absl/strings/escaping.h"
#include "tally/base/message.h"

namespace tally::command {
namespace {

// The module with the most trained values, among those that leave a tenth of them to train. Empty
// if there is none.
std::string LargestModule(const std::vector<nn::NamedParameter>& parameters) {
  std::map<std::string, int64_t> counts;
  int64_t total = 0;
  for (const auto& [key, parameter] : parameters) {
    if (parameter.frozen()) continue;
    const int64_t count = parameter.value().shape().num_elements();
    total += count;
    for (size_t dot = key.find('.'); dot != std::string::npos; dot = key.find('.', dot + 1))
      counts[key.substr(0, dot)] += count;
  }
  std::erase_if(counts, [&](const auto& entry) { return entry.second > total - total / 10 - 1; });
  const auto largest =
      std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; });
  return largest == counts.end() ? "" : largest->first;
}

}  // namespace

std::vector<internal::Profile::Saving> FindSavings(const Plan& plan, DryRuns& runs,
                                                   const Step& step) {
  using internal::Message;
  std::vector<internal::Profile::Saving> savings;
  const auto consider = [&](std::string what, std::string code, const auto& change) {
    Step changed = step;
    change(changed);
    try {
      const size_t peak = runs.Peak(changed);
      if (peak < plan.peak())
        savings.emplace_back(std::move(what), plan.peak() - peak, std::move(code));
    } catch (const InvalidArgument&) {
      // The model does not allow this change, as BatchNorm may not a batch of one.
    }
  };

  if (const size_t budget = plan.fitted.smallest_budget; budget < plan.peak()) {
    consider(
        "Fit the step to the smallest budget",
        Message("device.SetMemoryBudget(", budget, "); auto step = Capture(train, {.fit = true});"),
        [&](Step& changed) {
          changed.capture.fit = true;
          changed.budget = budget;
        });
  }
  consider("Free each gradient once it is used",
           "auto step = Capture(train, {.keep_gradients = false});",
           [](Step& changed) { changed.capture.keep_gradients = false; });
  if (const int64_t half = plan.batch / 2; half >= plan.least_batch) {
    consider(Message("Take a batch of ", half), Message("const int64_t batch = ", half, ";"),
             [&](Step& changed) { changed.batch = half; });
  }
  if (const OptimizerRecipe& sgd = FindOptimizer("sgd"); step.optimizer != &sgd) {
    consider("Train with SGD, which keeps no state", "nn::Sgd optimizer(net.Parameters());",
             [&](Step& changed) { changed.optimizer = &sgd; });
  }
  if (const std::string module = LargestModule(runs.Parameters()); !module.empty()) {
    const std::string escaped = absl::Utf8SafeCEscape(module);
    consider("Freeze " + escaped, "net.Submodule(\"" + escaped + "\").Freeze();",
             [&](Step& changed) { changed.frozen = module; });
  }
  std::ranges::sort(savings, std::greater(), &internal::Profile::Saving::bytes);
  return savings;
}

}  // namespace tally::command
