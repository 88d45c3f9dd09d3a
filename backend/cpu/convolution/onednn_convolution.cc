#include "tally/backend/cpu/convolution/convolve.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>

#include "absl/container/flat_hash_map.h"
#include "oneapi/dnnl/dnnl.hpp"
#include "tally/backend/cpu/convolution/image_bands.h"

namespace tally::internal {
namespace {

using DnnLayout = dnnl::memory::desc;
using DnnTag = dnnl::memory::format_tag;

constexpr auto kDnnFloat = dnnl::memory::data_type::f32;

// oneDNN sizes its kernels, and orders its sums, by the OpenMP threads that the caller may start.
// The functions are looked up, to get the OpenMP runtime that oneDNN was built with, if any.
class OneOpenMpThread {
 public:
  OneOpenMpThread() : previous_(Exchange(1)) {}
  ~OneOpenMpThread() { Exchange(previous_); }
  OneOpenMpThread(const OneOpenMpThread&) = delete;
  OneOpenMpThread& operator=(const OneOpenMpThread&) = delete;

 private:
  static int Exchange(int threads) {
    static const auto kGet =
        reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "omp_get_max_threads"));
    static const auto kSet =
        reinterpret_cast<void (*)(int)>(dlsym(RTLD_DEFAULT, "omp_set_num_threads"));
    if (kGet == nullptr || kSet == nullptr) return threads;
    const int previous = kGet();
    kSet(threads);
    return previous;
  }

  int previous_;
};

// The slices of a batch, and their workspace.
struct DnnSlices {
  DnnSlices(const Convolution& conv, WorkspaceCutter& workspace) {
    const bool sums = conv.pass == Convolution::Pass::kWeightGradient;
    images = DivideUp(conv.batch(), sums ? WorthwhileWeightSlices(conv) : WorthwhileSlices(conv));
    count = DivideUp(conv.batch(), images);

    // oneDNN pads channels to whole vectors and, where it reads the weight, to blocks of them.
    const auto padded = [](int64_t size) { return DivideUp(size, 16) * 16; };
    const int64_t spare = sums ? 0 : 48;
    const int64_t filters =
        conv.IsDepthwise()
            ? padded(conv.groups) + spare
            : conv.groups * (padded(conv.group_inputs()) * padded(conv.group_outputs()) +
                             spare * std::max(conv.group_inputs(), conv.group_outputs()));
    weight_size = filters * conv.rows.kernel * conv.columns.kernel;
    sums_size = weight_size + padded(conv.y.shape[1]);
    weights = workspace.Take<float>(sums ? count * sums_size : weight_size);
    scratch = workspace.Take<std::byte>(count * kScratchBytes);
  }

  static constexpr int64_t kScratchBytes = int64_t{32} << 10;

  int64_t images;  // In each but the last.
  int64_t count;
  int64_t weight_size, sums_size;  // A slice's sums are a weight's gradient, then a bias's.
  float* weights;
  std::byte* scratch;
};

const dnnl::engine& DnnEngine() {
  static const auto& engine = *new dnnl::engine(dnnl::engine::kind::cpu, 0);  // Outlives Runtimes.
  return engine;
}

dnnl::primitive_attr WithOwnScratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

// Version 2 takes the operation's arguments in a struct of their own. Empty if there is no kernel.
template <typename Primitive, typename... Arguments>
typename Primitive::primitive_desc ChooseKernel(const std::tuple<Arguments...>& operation,
                                                const auto&... hint) {
  using Choice = typename Primitive::primitive_desc;
  return std::apply(
      [&](const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR < 3
        return Choice({arguments...}, WithOwnScratch(), DnnEngine(), hint..., /*allow_empty=*/true);
#else
        return Choice(DnnEngine(), arguments..., hint..., WithOwnScratch(), /*allow_empty=*/true);
#endif
      },
      operation);
}

// The weight where the caller has it. oneDNN gives groups an axis.
DnnLayout GivenWeightLayout(const Convolution& conv) {
  dnnl::memory::dims sizes(conv.weight.shape.dims().begin(), conv.weight.shape.dims().end());
  dnnl::memory::dims strides(conv.weight.strides.begin(), conv.weight.strides.begin() + 4);
  if (conv.groups > 1) {
    sizes.front() = conv.group_outputs();
    sizes.insert(sizes.begin(), conv.groups);
    strides.insert(strides.begin(), conv.group_outputs() * conv.weight.strides[0]);
  }
  return {sizes, kDnnFloat, strides};
}

DnnLayout AnyLayoutLike(const DnnLayout& layout) {
#if DNNL_VERSION_MAJOR < 3
  return {layout.dims(), kDnnFloat, DnnTag::any};
#else
  return {layout.get_dims(), kDnnFloat, DnnTag::any};
#endif
}

// A pass, compiled for one number of images.
struct DnnKernel {
  dnnl::primitive primitive;
  DnnLayout x, weight, bias, y, scratch;
};

std::optional<DnnKernel> CompileKernel(const Convolution& conv, int64_t images,
                                       const DnnLayout& weight) {
  using Dims = dnnl::memory::dims;
  const auto layout = [&](const Shape& shape) {
    return DnnLayout({images, shape[1], shape[2], shape[3]}, kDnnFloat, DnnTag::nhwc);
  };
  const DnnLayout x = layout(conv.x.shape);
  const DnnLayout y = layout(conv.y.shape);
  const DnnLayout bias =
      conv.bias != nullptr ? DnnLayout({conv.y.shape[1]}, kDnnFloat, DnnTag::x) : DnnLayout();
  const auto direct = dnnl::algorithm::convolution_direct;
  const Dims stride = {conv.rows.stride, conv.columns.stride};
  const Dims gaps = {conv.rows.dilation - 1, conv.columns.dilation - 1};
  const Dims pad = {conv.rows.padding, conv.columns.padding};

  // Compiled kernels are "jit" or "batch-reduce". The rest are plain loops, or allocate.
  const auto compile = [&](const auto& choice) -> std::optional<DnnKernel> {
    if (!choice) return std::nullopt;
    const std::string_view name = choice.impl_info_str();
    if (!name.starts_with("jit") && !name.starts_with("br")) return std::nullopt;
    const bool sums = conv.pass == Convolution::Pass::kWeightGradient;
    return DnnKernel{dnnl::primitive(choice.get()),
                     x,
                     choice.query_md(sums ? dnnl::query::diff_weights_md : dnnl::query::weights_md),
                     bias,
                     y,
                     choice.scratchpad_desc()};
  };
  const auto forward = ChooseKernel<dnnl::convolution_forward>(std::tuple(
      dnnl::prop_kind::forward_training, direct, x, weight, bias, y, stride, gaps, pad, pad));
  if (!forward || conv.pass == Convolution::Pass::kForward) return compile(forward);
  if (conv.pass == Convolution::Pass::kInputGradient) {
    return compile(ChooseKernel<dnnl::convolution_backward_data>(
        std::tuple(direct, x, weight, y, stride, gaps, pad, pad), forward));
  }
  return compile(ChooseKernel<dnnl::convolution_backward_weights>(
      std::tuple(direct, x, weight, bias, y, stride, gaps, pad, pad), forward));
}

struct DnnPlan {
  DnnKernel usual, last;  // They agree on the weight's layout.
  DnnLayout given_weight;
  dnnl::reorder reorder;  // To the kernels' layout, or from it for a gradient.
};

std::shared_ptr<const DnnPlan> MakePlan(const Convolution& conv, const DnnSlices& slices) {
  const DnnLayout given = GivenWeightLayout(conv);
  const auto usual = CompileKernel(conv, slices.images, AnyLayoutLike(given));
  if (!usual || usual->weight.get_size() > slices.weight_size * sizeof(float)) return nullptr;
  const int64_t rest = conv.batch() % slices.images;
  const auto last = rest == 0 ? usual : CompileKernel(conv, rest, usual->weight);
  if (!last ||
      std::max(usual->scratch.get_size(), last->scratch.get_size()) > DnnSlices::kScratchBytes) {
    return nullptr;
  }
  const bool sums = conv.pass == Convolution::Pass::kWeightGradient;
  const dnnl::reorder::primitive_desc reorder(DnnEngine(), sums ? usual->weight : given,
                                              DnnEngine(), sums ? given : usual->weight,
                                              WithOwnScratch());
  if (reorder.scratchpad_desc().get_size() > 0) return nullptr;
  return std::make_shared<DnnPlan>(DnnPlan{*usual, *last, given, dnnl::reorder(reorder)});
}

// Making a plan uses oneDNN's static objects, so it must not overlap their destruction, or a fork.
std::mutex planning_mutex;
bool planning_has_ended = false;

struct EndOfPlanning {
  ~EndOfPlanning() {
    const std::scoped_lock lock(planning_mutex);
    planning_has_ended = true;
  }
};

[[maybe_unused]] const int kPlanningIsGuarded = [] {
  if (gettid() == getpid()) {
    thread_local const EndOfPlanning kBeforeAnyStaticIsDestroyed;
  }
  // OpenMP's functions are looked up now, so that no fork can interrupt the look-up.
  const OneOpenMpThread looks_up_its_functions;
  const auto unlock = [] { planning_mutex.unlock(); };
  return pthread_atfork([] { planning_mutex.lock(); }, unlock, unlock);
}();

// Plans hold code but no data, so the process shares them. Null is remembered too.
std::shared_ptr<const DnnPlan> FindPlan(const Convolution& conv, const DnnSlices& slices) {
  constexpr size_t kMostPlans = 512;
  const ConvolutionKey key = conv.Key();
  const std::scoped_lock lock(planning_mutex);
  static auto& plans = *new absl::flat_hash_map<ConvolutionKey, std::shared_ptr<const DnnPlan>>;
  if (const auto found = plans.find(key); found != plans.end()) return found->second;
  if (planning_has_ended) return nullptr;
  if (plans.size() == kMostPlans) plans.clear();
  const auto& plan = plans.emplace(key, MakePlan(conv, slices)).first->second;
  if (plan != nullptr) {
    static const EndOfPlanning kBeforeThoseOfOneDnn;  // For an exit from another thread.
  }
  return plan;
}

dnnl::memory DnnMemory(const DnnLayout& layout, void* data) { return {layout, DnnEngine(), data}; }

void Execute(const dnnl::primitive& primitive,
             const std::unordered_map<int, dnnl::memory>& operands) {
  const OneOpenMpThread one_thread;
  dnnl::stream stream(DnnEngine());
  primitive.execute(stream, operands);
  stream.wait();
}

void RunSlice(const Convolution& conv, const DnnSlices& slices, const DnnPlan& plan,
              int64_t slice) {
  const DnnKernel& kernel = slice + 1 < slices.count ? plan.usual : plan.last;
  const auto images = [&](const DnnLayout& layout, const TensorView& all) {
    return DnnMemory(layout, all.As<float>() + slice * slices.images * all.strides[0]);
  };
  const bool forward = conv.pass == Convolution::Pass::kForward;
  const bool sums = conv.pass == Convolution::Pass::kWeightGradient;
  float* weight = slices.weights + (sums ? slice * slices.sums_size : 0);
  Execute(kernel.primitive,
          {{forward || sums ? DNNL_ARG_SRC : DNNL_ARG_DIFF_SRC, images(kernel.x, conv.x)},
           {forward ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST, images(kernel.y, conv.y)},
           {sums ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, DnnMemory(kernel.weight, weight)},
           {sums ? DNNL_ARG_DIFF_BIAS : DNNL_ARG_BIAS,
            DnnMemory(kernel.bias, sums ? weight + slices.weight_size : conv.bias)},
           {DNNL_ARG_SCRATCHPAD,
            DnnMemory(kernel.scratch, slices.scratch + slice * DnnSlices::kScratchBytes)}});
}

}  // namespace

size_t OneDnnWorkspaceBytes(const Convolution& conv) {
  WorkspaceCutter sizes;
  const DnnSlices slices(conv, sizes);
  return sizes.bytes();
}

bool TryOneDnn(const Convolution& conv, std::span<std::byte> workspace, const Parallel& parallel) {
  WorkspaceCutter cutter(workspace.data());
  const DnnSlices slices(conv, cutter);
  const std::shared_ptr<const DnnPlan> plan = [&] {
    const OneOpenMpThread one_thread;
    return FindPlan(conv, slices);
  }();
  if (plan == nullptr) return false;

  const dnnl::memory given = DnnMemory(plan->given_weight, conv.weight.data);
  const dnnl::memory packed = DnnMemory(plan->usual.weight, slices.weights);
  const bool sums = conv.pass == Convolution::Pass::kWeightGradient;
  if (!sums) Execute(plan->reorder, {{DNNL_ARG_FROM, given}, {DNNL_ARG_TO, packed}});
  parallel.For(slices.count, [&](int64_t slice) { RunSlice(conv, slices, *plan, slice); });
  if (!sums) return true;

  AddSlices(slices.weights, slices.sums_size, slices.count, slices.sums_size, parallel);
  Execute(plan->reorder, {{DNNL_ARG_FROM, packed}, {DNNL_ARG_TO, given}});
  if (conv.bias != nullptr) {
    std::copy_n(slices.weights + slices.weight_size, conv.y.shape[1],
                static_cast<float*>(conv.bias));
  }
  return true;
}

}  // namespace tally::internal
