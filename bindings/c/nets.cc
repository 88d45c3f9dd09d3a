// Sequential nets and their optimizers.

#include <array>
#include <memory>

#include "bindings/c/boundary.h"
#include "tally/nn/layers.h"

namespace tally::internal {
namespace {

nn::Act ActivationFor(TallyActivation activation) {
  using enum nn::Act;
  constexpr std::array kActivations = {kNone, kRelu, kTanh, kSigmoid, kGelu};
  if (activation < 0 || activation >= std::ssize(kActivations)) {
    Reject(activation, " is not a TallyActivation");
  }
  return kActivations[activation];
}

template <typename Method, typename Options>
std::shared_ptr<nn::Optimizer> OptimizerOf(TallyNet net, const Options& options) {
  return std::make_shared<Method>(Lookup<nn::Sequential>(net)->Parameters(), options);
}

}  // namespace

extern "C" {

TallyStatus TallyNetCreate(const char* name, TallyNet* result) {
  return ApiCreate(result, [&] { return std::make_shared<nn::Sequential>(NonNull(name, "name")); });
}

TallyStatus TallyNetAddDense(TallyNet net, int64_t units, TallyActivation activation) {
  return ApiCall([&] {
    Lookup<nn::Sequential>(net)->Add(nn::Dense(units, {.activation = ActivationFor(activation)}));
  });
}

TallyStatus TallyNetAddDropout(TallyNet net, double rate) {
  return ApiCall([&] { Lookup<nn::Sequential>(net)->Add(nn::Dropout(rate)); });
}

TallyStatus TallyNetInitialize(TallyNet net, TallyRuntime runtime) {
  return ApiCall(
      [&] { Lookup<nn::Sequential>(net)->Initialize(Lookup<RuntimeOnDevice>(runtime)->device); });
}

TallyStatus TallyNetForward(TallyNet net, TallyArray x, TallyArray* result) {
  return ApiCreate(result, [&] { return (*Lookup<nn::Sequential>(net))(*Lookup<NDArray>(x)); });
}

TallyStatus TallyNetSave(TallyNet net, const char* path) {
  return ApiCall([&] { Lookup<nn::Sequential>(net)->Save(NonNull(path, "path")); });
}

TallyStatus TallyNetLoad(TallyNet net, const char* path) {
  return ApiCall([&] { Lookup<nn::Sequential>(net)->Load(NonNull(path, "path")); });
}

TallyStatus TallySgdCreate(TallyNet net, double learning_rate, double momentum,
                           TallyOptimizer* result) {
  const nn::SgdOptions options{.learning_rate = learning_rate, .momentum = momentum};
  return ApiCreate(result, [&] { return OptimizerOf<nn::Sgd>(net, options); });
}

TallyStatus TallyAdamCreate(TallyNet net, double learning_rate, TallyOptimizer* result) {
  const nn::AdamOptions options{.learning_rate = learning_rate};
  return ApiCreate(result, [&] { return OptimizerOf<nn::Adam>(net, options); });
}

TallyStatus TallyOptimizerSetLearningRate(TallyOptimizer optimizer, double learning_rate) {
  return ApiCall([&] { Lookup<nn::Optimizer>(optimizer)->set_learning_rate(learning_rate); });
}

TallyStatus TallyOptimizerStep(TallyOptimizer optimizer) {
  return ApiCall([&] { Lookup<nn::Optimizer>(optimizer)->Step(); });
}

}  // extern "C"
}  // namespace tally::internal
