// Seeded sequences of all that a user may do to a net between calls. Captured and hybridized code
// must give the same bits as eager code, and refuse the same calls.

#include <functional>
#include <optional>
#include <random>
#include <sstream>
#include <string>

#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

enum class Style { kEager, kCaptured, kHybridized, kBoth };

// It also returns probabilities, whose gradient is not finite, and scales by an outside array.
class Classifier : public nn::Block {
 public:
  explicit Classifier(const Device& device)
      : Block("classifier"),
        body(AddChild("body", nn::Sequential())),
        head(AddChild("head", nn::Dense(3))),
        scale(Ones(device, {4})) {
    body.Add(nn::Dense(4, {.activation = nn::Act::kTanh}));
    body.Add(nn::BatchNorm());
    body.Add(nn::Dropout(0.25));
    Initialize(device);
  }

  nn::Sequential& body;
  nn::Dense& head;
  NDArray scale;

 private:
  std::vector<NDArray> ForwardMany(std::span<const NDArray> inputs) override {
    const NDArray logits = head(body(inputs[0]) * scale);
    return {logits, Log(Softmax(logits * 1000))};
  }
};

// A captured call that is refused has done nothing, while eager code stops halfway. So the eager
// code is run then, and must be refused too.
template <typename Result, typename... Arguments>
std::function<Result(Arguments...)> CaptureOrRedo(
    const std::function<Result(Arguments...)>& plain) {
  return [plain, captured = Capture(plain)](Arguments... arguments) {
    try {
      return captured(arguments...);
    } catch (const InvalidArgument& error) {
      plain(arguments...);
      ADD_FAILURE() << "only the captured call is refused: " << error.what();
      throw;
    }
  };
}

class Trainer {
 public:
  Trainer(Style style, unsigned seed) : random_(seed) {
    if (style == Style::kHybridized || style == Style::kBoth) net_.Hybridize();
    if (style != Style::kCaptured && style != Style::kBoth) return;
    train_ = CaptureOrRedo(train_);
    accumulate_ = CaptureOrRedo(accumulate_);
    update_ = CaptureOrRedo(update_);
    predict_ = CaptureOrRedo(predict_);
  }

  // Does one thing, and returns all that can be seen afterwards.
  std::string Act() {
    const unsigned action = random_() % 16;
    std::string seen = std::to_string(action) + ": " + Outcome([&] { return Do(action); });
    for (const auto& [key, parameter] : AllParameters()) {
      seen += "\n" + key + Outcome([&] { return parameter.value(); }) +
              Outcome([&] { return parameter.grad(); });
    }
    seen += "\n" + Outcome([&] { return net_.scale.grad(); });
    return seen + Outcome([&] { return runtime_.WaitAll(), NDArray(); });
  }

 private:
  static std::string Outcome(const std::function<NDArray()>& action) {
    try {
      const NDArray result = action();
      std::ostringstream text;
      for (const float value : result.defined() ? Values(result) : Floats()) {
        text << " " << std::hexfloat << value;
      }
      return text.str();
    } catch (const InvalidArgument&) {
      return " refused";
    }
  }

  std::vector<nn::NamedParameter> AllParameters() const {
    std::vector<nn::NamedParameter> all = net_.Parameters();
    all.push_back({"prompt", prompt_});
    return all;
  }

  NDArray Loss(const NDArray& x, const NDArray& labels, bool accumulate) {
    const Record record;
    const NDArray loss = CrossEntropy(net_({x})[0], labels);
    loss.Backward({.accumulate = accumulate});
    return loss;
  }

  // A new array, with or without a gradient, or a parameter.
  NDArray Input() {
    const unsigned kind = random_() % 4;
    if (kind == 0) return prompt_.value();
    NDArray x = RandomNormal(cpu_, {kind == 1 ? 5 : 2, 4});
    if (kind == 2) x.AttachGrad();
    return x;
  }

  NDArray Call(const std::function<NDArray(const NDArray&, const NDArray&)>& step) {
    const NDArray x = Input();
    const bool bad = random_() % 8 == 0;
    return step(x, RandomInt(cpu_, {x.shape()[0]}, bad ? 3 : 0, bad ? 4 : 3));
  }

  // Stops an eager backward pass halfway, or a call before it has done anything.
  void RunOutOfMemory() {
    predict_(Input());  // So that every layer has its parameters.
    const Record record;
    const NDArray large = Ones(cpu_, {1 << 14, 4});
    const NDArray loss = Sum(Tanh(net_.head(large)));
    cpu_.SetMemoryBudget(cpu_.memory().live_bytes + 4096);
    if (random_() % 2 == 0) {
      EXPECT_THROW(predict_(large), OutOfMemory);
    } else {
      EXPECT_ANY_THROW(loss.Backward());
    }
    cpu_.SetMemoryBudget(0);
  }

  NDArray Do(unsigned action) {
    const std::filesystem::path file = folder_.path() / "weights";
    if (action < 3) return Call(train_);
    if (action < 6) return Call(accumulate_);
    if (action == 6) return predict_(Input());
    if (action == 7 || action == 8) update_();
    if (action == 9) net_.body.frozen() ? net_.body.Unfreeze() : net_.body.Freeze();
    if (action == 10) prompt_.frozen() ? prompt_.Unfreeze() : prompt_.Freeze();
    if (action == 11) net_.scale.AttachGrad();
    if (action == 12) RunOutOfMemory();
    if (action == 13) adam_->ZeroGrad();
    if (action == 14) {
      saved_ ? net_.Load(file) : net_.Save(file);
      saved_ = true;
    }
    if (action == 15) {
      net_.body.Add(nn::Dense(4));
      net_.body.Initialize(cpu_);
      if (random_() % 2 == 0) adam_.emplace(AllParameters());
      saved_ = false;
    }
    return {};
  }

  std::mt19937 random_;
  ScratchFolder folder_;
  bool saved_ = false;
  Runtime runtime_{{.threads = 2}};
  Device cpu_ = runtime_.cpu();
  Classifier net_{cpu_};
  nn::Parameter prompt_{cpu_, "prompt", {2, 4}, nn::Normal(0, 1)};
  std::optional<nn::Adam> adam_{std::in_place, AllParameters()};

  std::function<NDArray(const NDArray&, const NDArray&)> train_ = [this](auto& x, auto& labels) {
    NDArray loss = Loss(x, labels, /*accumulate=*/false);
    adam_->Step();
    return loss;
  };
  std::function<NDArray(const NDArray&, const NDArray&)> accumulate_ =
      [this](auto& x, auto& labels) { return Loss(x, labels, /*accumulate=*/true); };
  std::function<void()> update_ = [this] {
    nn::ClipGradNorm(AllParameters(), 0.5);
    adam_->Step();
    adam_->ZeroGrad();
  };
  std::function<NDArray(const NDArray&)> predict_ = [this](auto& x) {
    const PauseRecording pause;
    return net_({x})[0];
  };
};

std::vector<std::string> Course(Style style, unsigned seed) {
  Trainer trainer(style, seed);
  std::vector<std::string> seen(40);
  for (std::string& step : seen) step = trainer.Act();
  return seen;
}

TEST(RandomUse, CapturedCodeDoesWhatEagerCodeDoes) {
  for (unsigned seed = 1; seed <= 25; ++seed) {
    const std::vector<std::string> eager = Course(Style::kEager, seed);
    for (const Style style : {Style::kCaptured, Style::kHybridized, Style::kBoth}) {
      const std::vector<std::string> other = Course(style, seed);
      for (size_t step = 0; step < eager.size(); ++step) {
        ASSERT_EQ(other[step], eager[step])
            << "seed " << seed << ", style " << static_cast<int>(style) << ", step " << step;
      }
    }
  }
}

}  // namespace
}  // namespace tally::testing
