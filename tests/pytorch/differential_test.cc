// Each kind of layer against installed PyTorch. write_references.py takes the same steps.

#include <nlohmann/json.hpp>

#include "tally/base/message.h"
#include "tests/pytorch/cases.h"
#include "tests/pytorch/pytorch_test.h"
#include "tests/support/close.h"

namespace tally::testing {
namespace {

using internal::Message;
using NamedArrays = std::map<std::string, NDArray>;

constexpr double kTorchTolerance = 1e-4;
constexpr int kTorchSteps = 10;

std::unique_ptr<nn::Optimizer> OptimizerCalled(const std::string& name,
                                               const std::vector<nn::NamedParameter>& parameters) {
  if (name == "adam")
    return std::make_unique<nn::Adam>(parameters, nn::AdamOptions{.learning_rate = 1e-2});
  if (name == "adamw")
    return std::make_unique<nn::AdamW>(
        parameters, nn::AdamWOptions{.learning_rate = 1e-2, .weight_decay = 0.1});
  if (name == "rmsprop")
    return std::make_unique<nn::RmsProp>(parameters, nn::RmsPropOptions{.learning_rate = 1e-3});
  if (name == "centered_rmsprop")
    return std::make_unique<nn::RmsProp>(parameters, nn::RmsPropOptions{.learning_rate = 1e-3,
                                                                        .alpha = 0.9,
                                                                        .weight_decay = 0.1,
                                                                        .momentum = 0.5,
                                                                        .centered = true});
  return std::make_unique<nn::Sgd>(
      parameters, nn::SgdOptions{.learning_rate = 1e-3, .momentum = 0.9, .weight_decay = 0.1});
}

void KeepOutputs(const std::string& stage, const std::vector<NDArray>& outputs, NamedArrays& kept) {
  for (size_t i = 0; i < outputs.size(); ++i)
    kept[Message(stage, "/output ", i)] = outputs[i].Detach();
}

class PyTorchLayerTest : public PyTorchTest {
 protected:
  std::filesystem::path File(const TorchCase& test, const char* extension) const {
    return folder_.path() / (test.name + extension);
  }

  // Saves the inputs, and weights of Tally's own. Returns the outputs that those give.
  NamedArrays Export(const TorchCase& test) {
    nn::Block& block = *test.block;
    block.Initialize(cpu_);
    {
      const Record record;  // Moves running statistics.
      block(test.inputs);
    }
    for (const auto& [key, parameter] : block.Parameters()) {
      parameter.value() += RandomUniform(cpu_, parameter.value().shape(), 0, 0.2);
    }
    block.Save(File(test, ".tally"));
    NamedArrays inputs;
    for (size_t i = 0; i < test.inputs.size(); ++i) inputs[std::to_string(i)] = test.inputs[i];
    io::Save(File(test, ".inputs"), inputs);
    NamedArrays results;
    KeepOutputs("with Tally's weights", block(test.inputs), results);
    return results;
  }

  // Adds to `results` what a new block gives from PyTorch's weights and the saved inputs.
  void Follow(const TorchCase& test, const NamedArrays& expected, NamedArrays& results) {
    nn::Block& block = *test.block;
    std::vector<nn::NamedParameter> trained = block.Parameters();
    std::vector<NDArray> inputs;
    for (const auto& [index, x] : io::Load(cpu_, File(test, ".inputs"))) {
      inputs.push_back(x);
      if (x.dtype() != DType::kFloat32) continue;
      trained.push_back(
          {"input " + index, nn::Parameter(cpu_, "input", x.shape(), nn::Constant(0))});
      inputs.back() = trained.back().parameter.value();
      inputs.back().CopyFrom(x);
    }
    const auto backward = [&](bool training) {
      const Record record({.training = training});
      std::vector<NDArray> outputs = block(inputs);
      NDArray total = Zeros(cpu_, {});
      for (size_t i = 0; i < outputs.size(); ++i)
        total = total + Sum(outputs[i] * expected.at(Message("probe ", i)));
      total.Backward();
      return outputs;
    };

    for (const std::string mode : {"evaluation", "training"}) {
      KeepOutputs(mode, backward(mode == "training"), results);
      for (const auto& [key, parameter] : trained)
        results[Message(mode, "/gradient of ", key)] = parameter.grad().Clone();
    }
    const auto optimizer = OptimizerCalled(test.optimizer, trained);
    for (int step = 0; step < kTorchSteps; ++step) {
      backward(/*training=*/true);
      if (test.optimizer == "clipped_sgd") nn::ClipGradNorm(trained, 2);
      optimizer->Step();
    }
    block.Save(File(test, ".trained"));  // With its state.
    for (const auto& [key, array] : io::Load(cpu_, File(test, ".trained")))
      results["trained/" + key] = array;
    for (const auto& [key, parameter] : trained) results["trained/" + key] = parameter.value();
  }

  void Compare(const TorchCase& test, NamedArrays results, bool hybridized) {
    SCOPED_TRACE(test.name + (hybridized ? ", hybridized" : ""));
    test.block->Initialize(cpu_);
    test.block->Load(File(test, ".torch"));
    if (hybridized) test.block->Hybridize();
    NamedArrays expected = io::Load(cpu_, File(test, ".expected"));
    ASSERT_NO_THROW(Follow(test, expected, results));
    std::erase_if(expected, [](const auto& entry) { return entry.first.starts_with("probe"); });
    EXPECT_EQ(results.size(), expected.size());
    for (const auto& [key, array] : expected) {
      ASSERT_TRUE(results.contains(key)) << key;
      EXPECT_TRUE(IsCloseTo(results.at(key), array, kTorchTolerance, 0)) << key;
    }
  }
};

// One test for all, because PyTorch takes seconds to start.
TEST_F(PyTorchLayerTest, EveryLayerGivesTheSameOutputsGradientsAndSteps) {
  std::map<std::string, NamedArrays> exported;
  nlohmann::json optimizers;
  for (const TorchCase& test : TorchCases(cpu_)) {
    ASSERT_NO_THROW(exported[test.name] = Export(test)) << test.name;
    optimizers[test.name] = test.optimizer;
  }
  folder_.Write("cases.json", optimizers.dump());
  RunPython("write_references.py");
  ASSERT_FALSE(HasFailure());

  for (const bool hybridized : {false, true}) {
    for (const TorchCase& test : TorchCases(cpu_))
      Compare(test, exported.at(test.name), hybridized);
  }
}

}  // namespace
}  // namespace tally::testing
