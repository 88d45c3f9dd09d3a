// Times complete training steps in libtorch on the CPU.
//
//   libtorch_bench WORKLOAD THREADS [SECONDS]
//
// Prints one JSON line. A step is zero_grad, forward, loss, backward and the
// optimizer update; data loading is not timed. The defaults are the fastest
// settings found for libtorch, and these variables (0 or 1) switch them:
//
//   BENCH_FLUSH_DENORMALS  flush denormals to zero                  (default 1)
//   BENCH_KEEP_HEAP        stop glibc returning freed memory        (default 1)
//   BENCH_CHANNELS_LAST    NHWC layout for the convolutional nets   (default 1)
//   BENCH_FUSED_OPTIMIZER  ATen's fused update kernels, as Python's
//                          `fused=True`, instead of torch::optim    (default 1)
//
// BENCH_BATCH, BENCH_ODD_WIDTHS and BENCH_BFLOAT16 are tally_bench's --batch,
// --odd_widths and --bfloat16.
//
// Run it with OMP_PROC_BIND=true: some virtual machines otherwise leave both
// threads on one core. MKL's matrix products are slow on AMD processors; for a
// stronger baseline, LD_PRELOAD an OpenMP build of OpenBLAS.

#include <ATen/autocast_mode.h>
#include <sys/resource.h>
#include <torch/torch.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace {

namespace nn = torch::nn;
namespace F = torch::nn::functional;
using torch::Tensor;

bool Flag(const char* name, bool fallback) {
  const char* value = std::getenv(name);
  return value == nullptr ? fallback : std::string_view(value) != "0";
}

struct Settings {
  bool flush_denormals = Flag("BENCH_FLUSH_DENORMALS", true);
  bool keep_heap = Flag("BENCH_KEEP_HEAP", true);
  bool channels_last = Flag("BENCH_CHANNELS_LAST", true);
  bool fused_optimizer = Flag("BENCH_FUSED_OPTIMIZER", true);
  bool odd_widths = Flag("BENCH_ODD_WIDTHS", false);
  bool bfloat16 = Flag("BENCH_BFLOAT16", false);

  int Width(int usual) const { return odd_widths ? usual - 1 : usual; }
  static int Rows(int usual) {
    const char* batch = std::getenv("BENCH_BATCH");
    return batch != nullptr && std::atoi(batch) > 0 ? std::atoi(batch) : usual;
  }
};

// ---------------------------------------------------------------- optimizers

struct UpdateRule {
  enum Kind { kSgd, kAdam, kAdamW } kind;
  double lr;
  double momentum = 0;      // SGD only.
  double weight_decay = 0;  // AdamW only.
};

// Applies the gradients to the parameters.
using Update = std::function<void()>;

Update MakeStockUpdate(const std::vector<Tensor>& params, UpdateRule rule) {
  namespace optim = torch::optim;
  std::shared_ptr<optim::Optimizer> optimizer;
  switch (rule.kind) {
    case UpdateRule::kSgd:
      optimizer =
          std::make_shared<optim::SGD>(params, optim::SGDOptions(rule.lr).momentum(rule.momentum));
      break;
    case UpdateRule::kAdam:
      optimizer = std::make_shared<optim::Adam>(params, optim::AdamOptions(rule.lr));
      break;
    case UpdateRule::kAdamW:
      optimizer = std::make_shared<optim::AdamW>(
          params, optim::AdamWOptions(rule.lr).weight_decay(rule.weight_decay));
      break;
  }
  return [optimizer] { optimizer->step(); };
}

// torch::optim makes several passes over each parameter. ATen has single-pass
// kernels, which the C++ frontend does not wrap, so they are called directly.
Update MakeFusedUpdate(const std::vector<Tensor>& params, UpdateRule rule) {
  std::vector<Tensor> first, second;  // Momentum, or Adam's two moments.
  for (const Tensor& p : params) {
    const bool adam = rule.kind != UpdateRule::kSgd;
    if (adam || rule.momentum != 0) first.push_back(torch::zeros_like(p));
    if (adam) second.push_back(torch::zeros_like(p));
  }
  const Tensor count = torch::zeros({});
  const std::vector<Tensor> counts(params.size(), count);
  return [=] {
    torch::NoGradGuard no_grad;
    std::vector<Tensor> grads;
    grads.reserve(params.size());
    for (const Tensor& p : params) grads.push_back(p.grad());
    if (rule.kind == UpdateRule::kSgd) {
      at::_fused_sgd_(params, grads, first, /*weight_decay=*/0.0, rule.momentum, rule.lr,
                      /*dampening=*/0.0, /*nesterov=*/false,
                      /*maximize=*/false, /*is_first_step=*/false);
      return;
    }
    constexpr double kBeta1 = 0.9, kBeta2 = 0.999, kEpsilon = 1e-8;
    *count.data_ptr<float>() += 1;
    if (rule.kind == UpdateRule::kAdam) {
      at::_fused_adam_(params, grads, first, second, {}, counts, rule.lr, kBeta1, kBeta2,
                       /*weight_decay=*/0.0, kEpsilon,
                       /*amsgrad=*/false, /*maximize=*/false);
    } else {
      at::_fused_adamw_(params, grads, first, second, {}, counts, rule.lr, kBeta1, kBeta2,
                        rule.weight_decay, kEpsilon,
                        /*amsgrad=*/false, /*maximize=*/false);
    }
  };
}

// -------------------------------------------------------------------- models

nn::ReLU Relu() { return nn::ReLU(nn::ReLUOptions().inplace(true)); }

nn::Conv2d Conv(int in, int out, int kernel, int stride, int pad, bool bias) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, kernel).stride(stride).padding(pad).bias(bias));
}

// Two 3x3 convolutions with BatchNorm; the shortcut is a 1x1 convolution with
// BatchNorm where the shape changes.
struct ResidualBlock : nn::Module {
  ResidualBlock(int in, int out, int stride) {
    body = register_module(
        "body", nn::Sequential(Conv(in, out, 3, stride, 1, false), nn::BatchNorm2d(out), Relu(),
                               Conv(out, out, 3, 1, 1, false), nn::BatchNorm2d(out)));
    if (in != out || stride != 1) {
      shortcut = register_module(
          "shortcut", nn::Sequential(Conv(in, out, 1, stride, 0, false), nn::BatchNorm2d(out)));
    }
  }
  Tensor forward(const Tensor& x) {
    return body->forward(x).add_(shortcut ? shortcut->forward(x) : x).relu_();
  }
  nn::Sequential body{nullptr}, shortcut{nullptr};
};

// Tokens [steps, batch] -> logits [steps * batch, vocab], from a zero state.
struct LstmModel : nn::Module {
  LstmModel(int vocab, int embed, int hidden)
      : embedding(register_module("embedding", nn::Embedding(vocab, embed))),
        lstm(register_module("lstm", nn::LSTM(embed, hidden))),
        head(register_module("head", nn::Linear(hidden, vocab))) {}
  Tensor forward(const Tensor& tokens) {
    return head(std::get<0>(lstm(embedding(tokens))).flatten(0, 1));
  }
  nn::Embedding embedding;
  nn::LSTM lstm;
  nn::Linear head;
};

// Tokens [batch, seq] -> token plus learned position embeddings.
struct PositionalEmbedding : nn::Module {
  PositionalEmbedding(int vocab, int seq, int dim)
      : tokens(register_module("tokens", nn::Embedding(vocab, dim))),
        positions(register_parameter("positions", 0.02 * torch::randn({seq, dim}))) {}
  Tensor forward(const Tensor& x) { return tokens(x) + positions; }
  nn::Embedding tokens;
  Tensor positions;
};

nn::LayerNorm Norm(int dim) { return nn::LayerNorm(nn::LayerNormOptions({dim})); }

// Pre-norm decoder layer: causal self-attention, then an exact (erf) GELU MLP.
struct DecoderLayer : nn::Module {
  DecoderLayer(int dim, int heads, int mlp_dim)
      : heads(heads),
        norm(register_module("norm", Norm(dim))),
        qkv(register_module("qkv", nn::Linear(dim, 3 * dim))),
        proj(register_module("proj", nn::Linear(dim, dim))),
        mlp(register_module("mlp", nn::Sequential(Norm(dim), nn::Linear(dim, mlp_dim), nn::GELU(),
                                                  nn::Linear(mlp_dim, dim)))) {}
  Tensor forward(const Tensor& x) {
    const auto parts = qkv(norm(x)).chunk(3, /*dim=*/2);
    const auto split_heads = [&](const Tensor& t) {
      return t.unflatten(2, {heads, -1}).transpose(1, 2);
    };
    const Tensor attended = at::scaled_dot_product_attention(
        split_heads(parts[0]), split_heads(parts[1]), split_heads(parts[2]),
        /*attn_mask=*/{}, /*dropout_p=*/0.0, /*is_causal=*/true);
    const Tensor y = x + proj(attended.transpose(1, 2).flatten(2));
    return y + mlp->forward(y);
  }
  int heads;
  nn::LayerNorm norm;
  nn::Linear qkv, proj;
  nn::Sequential mlp;
};

// ----------------------------------------------------------------- workloads

struct Workload {
  std::function<Tensor()> step;  // Returns the loss.
  int ops_per_step = 0;          // Set where the time per operator is wanted.
};

struct Batch {
  Tensor input, target;
};

Tensor Labels(int classes, at::IntArrayRef shape) {
  return torch::randint(classes, shape, torch::kLong);
}

// Trains `net` on a few pre-generated batches in turn. Integer targets select
// cross entropy, floating-point targets the mean squared error.
Workload Train(nn::Sequential net, UpdateRule rule, const Settings& settings,
               const std::function<Batch()>& make_batch) {
  constexpr size_t kBatches = 8;
  std::vector<Batch> batches(kBatches);
  std::generate(batches.begin(), batches.end(), make_batch);
  std::vector<Tensor> params = net->parameters();
  if (settings.channels_last) {
    const auto convert = [](Tensor& t) {
      if (t.dim() != 4) return;
      t.set_data(t.detach().to(at::MemoryFormat::ChannelsLast));
    };
    for (Tensor& p : params) convert(p);
    for (Batch& b : batches) convert(b.input);
  }
  const Update update =
      settings.fused_optimizer ? MakeFusedUpdate(params, rule) : MakeStockUpdate(params, rule);
  return {[=, next = size_t{0}]() mutable {
    const Batch& batch = batches[next++ % kBatches];
    for (Tensor& p : params) p.mutable_grad().reset();  // zero_grad().
    // As torch.autocast("cpu") does, around the forward pass and the loss.
    if (settings.bfloat16) at::autocast::set_autocast_enabled(at::kCPU, true);
    const Tensor output = net->forward(batch.input);
    const Tensor loss = batch.target.is_floating_point() ? F::mse_loss(output, batch.target)
                                                         : F::cross_entropy(output, batch.target);
    if (settings.bfloat16) {
      at::autocast::set_autocast_enabled(at::kCPU, false);
      at::autocast::clear_cache();
    }
    loss.backward();
    update();
    return loss.detach();
  }};
}

// Dispatch overhead: a dependent chain of out-of-place adds, no gradients.
Workload TinyOp(const Settings&) {
  constexpr int kOps = 1000;
  return {[start = torch::randn({16}), delta = torch::randn({16})] {
            Tensor x = start;
            for (int i = 0; i < kOps; ++i) x = x + delta;
            return x[0];
          },
          kOps};
}

Workload GluonMlp(const Settings& settings) {
  const int first = settings.Width(128), second = settings.Width(64), rows = Settings::Rows(16);
  nn::Sequential net(nn::Linear(10, first), nn::Tanh(), nn::Dropout(0.5), nn::Linear(first, second),
                     nn::Tanh(), nn::Linear(second, 32), Relu());
  return Train(net, {UpdateRule::kSgd, 0.01}, settings,
               [=] { return Batch{torch::randn({rows, 10}), torch::rand({rows, 32})}; });
}

Workload MnistMlp(const Settings& settings) {
  const int first = settings.Width(256), second = settings.Width(128), rows = Settings::Rows(128);
  nn::Sequential net(nn::Linear(784, first), Relu(), nn::Linear(first, second), Relu(),
                     nn::Linear(second, 10));
  return Train(net, {UpdateRule::kAdam, 1e-3}, settings,
               [=] { return Batch{torch::randn({rows, 784}), Labels(10, {rows})}; });
}

Workload WideMlp(const Settings& settings) {
  const int width = settings.Width(1024), rows = Settings::Rows(256);
  nn::Sequential net(nn::Linear(1024, width), Relu(), nn::Linear(width, width), Relu(),
                     nn::Linear(width, 10));
  return Train(net, {UpdateRule::kSgd, 0.01, 0.9}, settings,
               [=] { return Batch{torch::randn({rows, 1024}), Labels(10, {rows})}; });
}

Workload LeNet(const Settings& settings) {
  const int first = settings.Width(6), second = settings.Width(16), third = settings.Width(120),
            fourth = settings.Width(84), rows = Settings::Rows(64);
  nn::Sequential net(Conv(1, first, 5, 1, 2, true), Relu(), nn::MaxPool2d(2),
                     Conv(first, second, 5, 1, 0, true), Relu(), nn::MaxPool2d(2), nn::Flatten(),
                     nn::Linear(25 * second, third), Relu(), nn::Linear(third, fourth), Relu(),
                     nn::Linear(fourth, 10));
  return Train(net, {UpdateRule::kAdam, 1e-3}, settings,
               [=] { return Batch{torch::randn({rows, 1, 28, 28}), Labels(10, {rows})}; });
}

Workload ResNet8(const Settings& settings) {
  const int first = settings.Width(16), second = settings.Width(32), third = settings.Width(64),
            rows = Settings::Rows(64);
  nn::Sequential net(Conv(3, first, 3, 1, 1, false), nn::BatchNorm2d(first), Relu(),
                     std::make_shared<ResidualBlock>(first, first, 1),
                     std::make_shared<ResidualBlock>(first, second, 2),
                     std::make_shared<ResidualBlock>(second, third, 2), nn::AdaptiveAvgPool2d(1),
                     nn::Flatten(), nn::Linear(third, 10));
  return Train(net, {UpdateRule::kSgd, 0.01, 0.9}, settings,
               [=] { return Batch{torch::randn({rows, 3, 32, 32}), Labels(10, {rows})}; });
}

Workload Lstm(const Settings& settings) {
  const int rows = Settings::Rows(32);
  nn::Sequential net;
  net->push_back(std::make_shared<LstmModel>(256, settings.Width(128), settings.Width(256)));
  return Train(net, {UpdateRule::kAdam, 1e-3}, settings,
               [=] { return Batch{Labels(256, {35, rows}), Labels(256, {35 * rows})}; });
}

Workload Transformer(const Settings& settings) {
  const int dim = 4 * settings.Width(32), mlp_dim = settings.Width(512), rows = Settings::Rows(16);
  nn::Sequential net(std::make_shared<PositionalEmbedding>(256, 64, dim),
                     std::make_shared<DecoderLayer>(dim, 4, mlp_dim),
                     std::make_shared<DecoderLayer>(dim, 4, mlp_dim), Norm(dim),
                     nn::Flatten(nn::FlattenOptions().start_dim(0).end_dim(1)),
                     nn::Linear(dim, 256));
  const UpdateRule rule{.kind = UpdateRule::kAdamW, .lr = 1e-3, .weight_decay = 0.01};
  return Train(net, rule, settings,
               [=] { return Batch{Labels(256, {rows, 64}), Labels(256, {rows * 64})}; });
}

const std::map<std::string, Workload (*)(const Settings&)> kWorkloads = {
    {"tiny_op", TinyOp},     {"gluon_mlp", GluonMlp},
    {"mnist_mlp", MnistMlp}, {"wide_mlp", WideMlp},
    {"lenet", LeNet},        {"resnet8", ResNet8},
    {"lstm", Lstm},          {"transformer", Transformer}};

// -------------------------------------------------------------------- timing

struct Timings {
  std::vector<double> micros;  // Of each step, sorted.
  double last_loss = 0;
};

Timings Run(const Workload& workload, double seconds, size_t fewest_steps) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double>(seconds);
  Timings timings;
  Tensor loss;
  while (timings.micros.size() < fewest_steps || Clock::now() < deadline) {
    const auto start = Clock::now();
    loss = workload.step();
    const std::chrono::duration<double, std::micro> took = Clock::now() - start;
    timings.micros.push_back(took.count());
  }
  std::sort(timings.micros.begin(), timings.micros.end());
  timings.last_loss = loss.item<double>();
  return timings;
}

// Unlike getrusage's figure, this starts afresh with the program, whatever its parent held.
double PeakResidentMib() {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != "VmHWM:") continue;
  double kib = 0;
  status >> kib;
  return kib / 1024;
}

rusage ResourceUsage() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage;
}

int Usage() {
  std::fputs("usage: libtorch_bench WORKLOAD THREADS [SECONDS]\nworkloads:", stderr);
  for (const auto& entry : kWorkloads) {
    std::fprintf(stderr, " %s", entry.first.c_str());
  }
  std::fputc('\n', stderr);
  return 2;
}

// Returns the number in `text`, or 0 unless it is one in (0, limit].
double ParsePositive(const char* text, double limit) {
  char* end = nullptr;
  const double value = std::strtod(text, &end);
  return *end == '\0' && value > 0 && value <= limit ? value : 0;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3 || argc > 4 || !kWorkloads.contains(argv[1])) return Usage();
  const double threads = ParsePositive(argv[2], 1024);
  const double seconds = argc == 4 ? ParsePositive(argv[3], 86400) : 2.0;
  if (threads < 1 || threads != std::floor(threads) || seconds == 0) {
    return Usage();
  }

  const Settings settings;
  // Before any worker starts, so that the workers inherit the mode.
  at::globalContext().setFlushDenormal(settings.flush_denormals);
#ifdef __GLIBC__
  if (settings.keep_heap) {
    // libtorch has no CPU memory pool: by default glibc hands large tensors
    // back to the kernel, and every step faults their pages in again.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, 1 << 30);
  }
#endif
  torch::set_num_threads(static_cast<int>(threads));
  torch::manual_seed(1);

  const Workload workload = kWorkloads.at(argv[1])(settings);
  Run(workload, seconds / 4, 1);  // Warm-up: JIT kernels, caches, optimizer state.
  const rusage before = ResourceUsage();
  const Timings timings = Run(workload, seconds, 3);
  const rusage after = ResourceUsage();
  if (!std::isfinite(timings.last_loss)) {
    std::fputs("the loss is not finite: timings are invalid\n", stderr);
    return 1;
  }

  const size_t steps = timings.micros.size();
  const double median = timings.micros[steps / 2];
  std::printf(R"({"framework":"libtorch","workload":"%s","threads":%.0f,"steps":%zu,)"
              R"("median_us":%.2f,"min_us":%.2f,"p90_us":%.2f,"peak_rss_mib":%.1f,)"
              R"("page_faults_per_step":%.1f,"loss":%.4g)",
              argv[1], threads, steps, median, timings.micros.front(),
              timings.micros[steps * 9 / 10], PeakResidentMib(),
              static_cast<double>(after.ru_minflt - before.ru_minflt) / steps, timings.last_loss);
  if (workload.ops_per_step > 0) {
    std::printf(R"(,"ns_per_op":%.1f)", 1e3 * median / workload.ops_per_step);
  }
  std::puts("}");
  return 0;
}
