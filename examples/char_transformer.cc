// Trains a transformer to continue a text, a character at a time, then lets it write.

#include <tally/tally.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "examples/characters.h"
#include "examples/progress.h"
#include "examples/run_example.h"

ABSL_FLAG(std::string, text, "", "The text file to learn from");
ABSL_FLAG(int, context, 64, "How many characters the net looks back");
ABSL_FLAG(int, layers, 2, "Transformer layers");
ABSL_FLAG(int, epochs, 10, "Rounds of training");
ABSL_FLAG(int, steps, 150, "Batches of 16 passages in an epoch");
ABSL_FLAG(int, sample, 400, "Characters to write");
ABSL_FLAG(double, temperature, 0.7, "Higher writes more boldly");

namespace {

using namespace tally;

constexpr int64_t kWidth = 128;
constexpr nn::TransformerLayerOptions kLayer = {.feedforward = 4 * kWidth,
                                                .dropout = 0,
                                                .activation = nn::Act::kGelu,
                                                .norm_first = true,
                                                .causal = true};

// From tokens [batch, length] to the scores of each one's successor.
class Writer : public nn::Block {
 public:
  Writer(int64_t alphabet, int64_t context, int layers)
      : Block("writer"),
        tokens_(AddChild("tokens", nn::Embedding(alphabet, kWidth))),
        positions_(AddParameter("positions", {context, kWidth}, nn::Normal())),
        body_(AddChild("body", nn::Sequential())) {
    for (int i = 0; i < layers; ++i) {
      body_.Add(nn::TransformerLayer(kWidth, 4, kLayer));
    }
    body_.Add(nn::LayerNorm());
    body_.Add(nn::Dense(alphabet));
  }

 private:
  NDArray Forward(const NDArray& x) override {
    return body_(tokens_(x) + Slice(positions_.value(), 0, 0, x.shape()[1]));
  }

  nn::Embedding& tokens_;
  nn::Parameter positions_;
  nn::Sequential& body_;
};

// Adding Gumbel noise and taking the largest draws from the softmax.
int32_t DrawNext(Writer& net, const NDArray& passage, double temperature) {
  const NDArray scores = Slice(net(passage), 1, -1, passage.shape()[1]) / temperature;
  const NDArray noise = -Log(-Log(RandomUniform(passage.device(), scores.shape())));
  return ArgMax(scores + noise, -1).Item<int32_t>();
}

void Train() {
  const std::string path = absl::GetFlag(FLAGS_text);
  if (path.empty()) throw InvalidArgument("name a text file with --text");
  const auto [alphabet, tokens] = ReadCharacters(path);
  const int64_t length = std::ssize(tokens);
  if (length < 2) throw InvalidArgument(path + " has fewer than two characters");
  const int64_t context = std::min<int64_t>(Positive(FLAGS_context), length - 1);
  const int epochs = Positive(FLAGS_epochs);
  const int64_t steps = Positive(FLAGS_steps);
  const int sample = Positive(FLAGS_sample);
  const double temperature = Positive(FLAGS_temperature);

  Runtime runtime;
  const Device device = ChosenDevice(runtime);
  Writer net(std::ssize(alphabet), context, Positive(FLAGS_layers));
  net.Initialize(device);
  nn::AdamW optimizer(net.Parameters());

  const ProfilerScope scope("data");
  const NDArray text = FromVector(device, tokens, {length}, "text");
  std::vector<int64_t> counting(context + 1);
  std::iota(counting.begin(), counting.end(), 0);
  const NDArray offsets = FromVector(device, counting, {context + 1}, "offsets");
  const auto step = Capture([&] {
    const NDArray passages =
        Gather(text, 0, RandomInt(device, {16, 1}, 0, length - context) + offsets);
    const Record record;
    const NDArray scores = net(Slice(passages, 1, 0, context));
    const NDArray loss = CrossEntropy(Reshape(scores, {16 * context, -1}),
                                      Reshape(Slice(passages, 1, 1, context + 1), {-1}));
    loss.Backward();
    nn::ClipGradNorm(net.Parameters(), 1);
    optimizer.Step();
    return loss;
  });

  const nn::Schedule schedule = nn::Warmup(steps / 2, nn::CosineDecay(4e-3, epochs * steps));
  for (int epoch = 0; epoch < epochs; ++epoch) {
    Progress progress(epoch + 1, epochs, steps);
    for (int64_t i = 0; i < steps; ++i) {
      optimizer.set_learning_rate(schedule(epoch * steps + i));
      progress.Step(step().Item<double>());
    }
  }

  std::vector<int32_t> recent = {tokens.front()};
  std::string written = alphabet[recent.back()];
  for (int i = 1; i < sample; ++i) {
    recent.push_back(
        DrawNext(net, FromVector(device, recent, {1, std::ssize(recent)}), temperature));
    if (std::ssize(recent) > context) recent.erase(recent.begin());
    written += alphabet[recent.back()];
  }
  absl::PrintF("\n%s\n\n%s", written, runtime.profiler().Table(device));
}

}  // namespace

int main(int argc, char** argv) {
  return RunExample(argc, argv, "trains a character-level transformer on --text FILE", Train);
}
