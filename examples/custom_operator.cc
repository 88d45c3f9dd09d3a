// Defines a running sum and its gradient outside the library, then trains through it.

#include <tally/tally.h>

#include <numeric>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/run_example.h"

namespace {

using namespace tally;

// Along each row, from the left or from the right.
class RunningSum : public CustomOperator {
 public:
  explicit RunningSum(bool reverse = false)
      : CustomOperator("running_sum", {.saves_inputs = false}), reverse_(reverse) {}

  std::vector<ArrayType> Infer(const std::vector<ArrayType>& inputs) const override {
    if (inputs.size() != 1 || inputs[0].dtype != DType::kFloat32 || inputs[0].shape.rank() != 2) {
      throw InvalidArgument("it takes one float32 matrix");
    }
    return inputs;
  }

  void Run(const KernelArrays& arrays) const override {
    const Shape& shape = arrays.input_shape(0);
    for (int64_t row = 0; row < shape[0]; ++row) {
      const auto x = arrays.input<float>(0).subspan(row * shape[1], shape[1]);
      const auto y = arrays.output<float>(0).subspan(row * shape[1], shape[1]);
      if (reverse_) {
        std::partial_sum(x.rbegin(), x.rend(), y.rbegin());
      } else {
        std::partial_sum(x.begin(), x.end(), y.begin());
      }
    }
  }

  // An element counts towards all later sums.
  std::vector<NDArray> Gradient(const GradientArrays& arrays) const override {
    return ApplyOperator(RunningSum(!reverse_), arrays.output_gradients);
  }

 private:
  bool reverse_;
};

// Finds the steps whose running sum is 1, 4, 9, 16, 25.
void Train() {
  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  const NDArray squares = FromVector<float>(device, {1, 4, 9, 16, 25}, {1, 5}, "squares");
  const nn::Parameter steps(device, "steps", {1, 5}, nn::Constant(0));
  nn::Sgd optimizer({{"steps", steps}}, {.learning_rate = 0.1, .momentum = 0.9});

  const auto step = Capture([&] {
    const Record record;
    MeanSquaredError(ApplyOperator(RunningSum(), {steps.value()})[0], squares).Backward();
    optimizer.Step();
  });
  for (int i = 0; i < 300; ++i) step();

  for (const float value : steps.value().ToVector<float>()) absl::PrintF("%.2f ", value);
  absl::PrintF("\n\n%s", runtime.profiler().Table(device));
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains through an operator of its own", Train);
}
