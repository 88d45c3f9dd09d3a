// Sequential nets and their optimizers.

#include <array>
#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "bindings/c/boundary.h"
#include "tally/nn/layers.h"
#include "tally/nn/optimizer.h"
#include "tally/nn/sequential.h"

namespace tally::internal {

struct SharedNet {
  explicit SharedNet(std::string name) : layers(std::move(name)) {}

  std::mutex mutex;  // Also for inference, because the first input creates the weights.
  nn::Sequential layers;
  const DeviceState* device = nullptr;  // Only to say whose tape a step locks.
};

struct OptimizerOfNet {
  std::shared_ptr<SharedNet> net;
  std::unique_ptr<nn::Optimizer> method;  // Under the net's mutex.
};

namespace {

// An ApiCall that has the net to itself.
TallyStatus WithNet(TallyNet handle, absl::FunctionRef<void(SharedNet&)> use) {
  return ApiCall([&] {
    const auto net = Lookup<SharedNet>(handle);
    const std::scoped_lock lock(net->mutex);
    use(*net);
  });
}

nn::Act ActivationFor(TallyActivation activation) {
  using enum nn::Act;
  constexpr std::array kActivations = {kNone, kRelu, kTanh, kSigmoid, kGelu};
  if (activation < 0 || activation >= std::ssize(kActivations)) {
    Reject(activation, " is not a TallyActivation");
  }
  return kActivations[activation];
}

template <typename Method, typename Options>
std::shared_ptr<OptimizerOfNet> OptimizerOf(TallyNet handle, const Options& options) {
  const auto net = Lookup<SharedNet>(handle);
  const std::scoped_lock lock(net->mutex);
  return std::make_shared<OptimizerOfNet>(OptimizerOfNet{
      .net = net, .method = std::make_unique<Method>(net->layers.Parameters(), options)});
}

}  // namespace

extern "C" {

TallyStatus TallyNetCreate(const char* name, TallyNet* result) {
  return ApiCreate(result, [&] { return std::make_shared<SharedNet>(NonNull(name, "name")); });
}

TallyStatus TallyNetAddDense(TallyNet net, int64_t units, TallyActivation activation) {
  return WithNet(net, [&](SharedNet& own) {
    own.layers.Add(nn::Dense(units, {.activation = ActivationFor(activation)}));
  });
}

TallyStatus TallyNetAddDropout(TallyNet net, double rate) {
  return WithNet(net, [&](SharedNet& own) { own.layers.Add(nn::Dropout(rate)); });
}

TallyStatus TallyNetInitialize(TallyNet net, TallyRuntime runtime) {
  return WithNet(net, [&](SharedNet& own) {
    const Device device = Lookup<RuntimeOnDevice>(runtime)->device;
    own.layers.Initialize(device);
    own.device = &StateOf(device);
  });
}

TallyStatus TallyNetForward(TallyNet net, TallyArray x, TallyArray* result) {
  return WithNet(net, [&](SharedNet& own) {
    NonNull(result, "result");
    const auto input = Lookup<NDArray>(x);
    const OperatorTurn turn(*input);
    *result = NewHandle(own.layers(*input));
  });
}

TallyStatus TallyNetSave(TallyNet net, const char* path) {
  return WithNet(net, [&](SharedNet& own) { own.layers.Save(NonNull(path, "path")); });
}

TallyStatus TallyNetLoad(TallyNet net, const char* path) {
  return WithNet(net, [&](SharedNet& own) { own.layers.Load(NonNull(path, "path")); });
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
  return ApiCall([&] {
    const auto own = Lookup<OptimizerOfNet>(optimizer);
    const std::scoped_lock lock(own->net->mutex);
    own->method->set_learning_rate(learning_rate);
  });
}

TallyStatus TallyOptimizerStep(TallyOptimizer optimizer) {
  return ApiCall([&] {
    const auto own = Lookup<OptimizerOfNet>(optimizer);
    const std::scoped_lock lock(own->net->mutex);
    const auto tape = LockTape(own->net->device);
    own->method->Step();
  });
}

}  // extern "C"
}  // namespace tally::internal
