// Independent kernels are branches of a CUDA graph, and dependent ones are not.

#include "tally/backend/cuda/branches.h"

#include <functional>
#include <random>

#include "tally/backend/cuda/capture.h"
#include "tests/gpu/cuda_fixture.h"

namespace tally::testing {
namespace {

using internal::Branches;
using internal::OpTraits;

class GraphBranches : public CudaTest {
 protected:
  static internal::TensorView ViewOf(std::span<float> values) {
    return {internal::TensorSpec::RowMajor(DType::kFloat32, {std::ssize(values)}), values.data()};
  }

  void Copy(std::span<float> to, std::span<float> from, cudaStream_t on = nullptr) const {
    EXPECT_EQ(cudaMemcpyAsync(to.data(), from.data(), to.size_bytes(), cudaMemcpyDeviceToDevice,
                              on != nullptr ? on : stream()),
              cudaSuccess);
  }

  static void AddCall(Branches& branches, std::span<float> to, std::span<float> from,
                      const OpTraits& traits, const std::function<void()>& enqueue,
                      std::span<float> workspace = {}) {
    const internal::TensorView input = ViewOf(from);
    const internal::TensorView output = ViewOf(to);
    branches.Add(traits, {{&input, 1}, {&output, 1}, std::as_writable_bytes(workspace)}, enqueue);
  }

  void AddCopy(Branches& branches, std::span<float> to, std::span<float> from,
               const OpTraits& traits = {}) const {
    AddCall(branches, to, from, traits, [&] { Copy(to, from); });
  }

  void Run(const std::function<void(Branches&)>& add) const {
    const internal::CudaGraph graph = internal::CaptureStream(stream(), [&] {
      Branches branches(stream());
      add(branches);
      branches.Join();
    });
    EXPECT_EQ(cudaGraphLaunch(Instantiated(graph).get(), stream()), cudaSuccess);
  }

  // A card does not tell.
  void ExpectLongestPath(const ::testing::Matcher<int64_t>& matcher) const {
    if (sim_ == nullptr) return;
    EXPECT_THAT(sim_->LastGraph().longest_path, matcher);
  }

  std::span<float> SendCounting(int size) {
    return {Send(Values(Counting({size}))), static_cast<size_t>(size)};
  }
};

TEST_F(GraphBranches, RandomCopiesGiveWhatTheyWouldInOrder) {
  constexpr size_t kSize = 512;
  for (int seed = 0; seed < 20; ++seed) {
    if (sim_ != nullptr) sim_->SetSchedule(seed % 2 * seed);
    std::mt19937 random(seed);
    Floats expected = Values(Counting({kSize}));
    const std::span<float> data = SendCounting(kSize);
    const std::span<float> workspace(NewFloats(256), 256);
    Run([&](Branches& branches) {
      for (int i = 0; i < 100; ++i) {
        const size_t size = 1 + random() % (i % 10 == 0 ? 200 : 8);
        const size_t from = random() % (kSize - size);
        const size_t to = random() % (kSize - size);
        if (from < to + size && to < from + size) continue;
        std::copy_n(&expected[from], size, &expected[to]);
        // Each part passes through the workspace: all of it, or the part that it takes.
        const size_t cut = random() % size;
        const bool narrows = random() % 4 != 0;
        const auto pass = [&](size_t first, size_t count) {
          const auto all = std::as_writable_bytes(workspace);
          std::byte* room =
              narrows ? internal::TakeScratch(all, count * sizeof(float)).data() : all.data();
          if (count == 0) return;
          const std::span between(reinterpret_cast<float*>(room), count);
          Copy(between, data.subspan(from + first));
          Copy(data.subspan(to + first, count), between);
        };
        const auto enqueue = [&] {
          pass(0, cut);
          pass(cut, size - cut);
        };
        if (i % 2 == 1) {
          AddCopy(branches, data.subspan(to, size), data.subspan(from, size));
        } else {
          AddCall(branches, data.subspan(to, size), data.subspan(from, size), {}, enqueue,
                  workspace);
        }
      }
    });
    EXPECT_EQ(Fetch(data.data(), kSize), expected) << seed;
  }
}

TEST_F(GraphBranches, ChecksAndSideEffectsKeepTheirOrder) {
  const std::span<float> data = SendCounting(8);
  const auto run = [&](const std::vector<OpTraits>& calls) {
    Run([&](Branches& branches) {
      for (size_t i = 0; i < calls.size(); ++i) {
        AddCopy(branches, data.subspan(i + 1, 1), data.first(1), calls[i]);
      }
    });
    EXPECT_THAT(Fetch(data.data(), calls.size() + 1), ::testing::Each(0));
  };
  constexpr OpTraits kUpdate{.updates_state = true};
  constexpr OpTraits kCheck{.checks_indices = true};
  constexpr OpTraits kEffect{.has_side_effects = true};
  run({{}, {}, kUpdate, kUpdate, kEffect});
  ExpectLongestPath(1);
  run({kEffect, kCheck, kEffect, {}, kEffect});
  ExpectLongestPath(3);
  run({kUpdate, kCheck, kCheck, kUpdate, kUpdate, kCheck});
  ExpectLongestPath(5);
}

TEST_F(GraphBranches, WorkThatOneCallForksAndAnotherJoinsIsWaitedFor) {
  const std::span<float> data = SendCounting(6);
  const auto at = [&](size_t index) { return data.subspan(index, 1); };
  constexpr OpTraits kEffect{.has_side_effects = true};
  const internal::SideStream side;
  Run([&](Branches& branches) {
    AddCopy(branches, at(1), at(0));
    AddCall(branches, at(2), at(1), kEffect, [&] {
      side.Follow(stream());
      Copy(at(2), at(1), side.get());
    });
    AddCopy(branches, at(4), at(5));
    AddCall(branches, at(2), at(1), kEffect, [&] { side.Lead(stream()); });
    AddCopy(branches, at(3), at(2));
  });
  EXPECT_EQ(Fetch(data.data(), 6), (Floats{0, 0, 0, 0, 5, 5}));
  ExpectLongestPath(3);
}

// An edge from each writer to each reader would make 67 million.
TEST_F(GraphBranches, ManyReadersOfManyPartsNeedFewEdges) {
  constexpr int kParts = 8192;
  const std::span<float> from = SendCounting(kParts);
  const std::span<float> parts(NewFloats(kParts), kParts);
  const std::span<float> to(NewFloats(kParts), kParts);
  size_t edges = 0;
  Run([&](Branches& branches) {
    for (int i = 0; i < kParts; ++i) AddCopy(branches, parts.subspan(i, 1), from.subspan(i, 1));
    for (int i = 0; i < kParts; ++i) {
      AddCall(branches, to.subspan(i, 1), parts, {}, [&] {
        edges += internal::CaptureDependencies(stream()).size();
        Copy(to.subspan(i, 1), parts.subspan(i));
      });
    }
  });
  EXPECT_EQ(Fetch(to.data(), kParts), Fetch(from.data(), kParts));
  EXPECT_LT(edges, 16 * kParts);
  ExpectLongestPath(::testing::Le(kParts / 2));
}

TEST_F(GraphBranches, ALayersGradientsAndTwoTowersOverlapAndKeepTheEagerBits) {
  const NDArray x = RandomNormal(gpu_, {64, 64});
  const NDArray labels = RandomInt(gpu_, {64}, 0, 3);
  const auto train = [&](int towers, bool captured) {
    runtime_.Seed(1);
    std::vector<nn::Sequential> nets;
    std::vector<nn::NamedParameter> parameters;
    nets.reserve(towers);
    for (int i = 0; i < towers; ++i) {
      std::ranges::copy(nets.emplace_back(SmallMlp(gpu_)).Parameters(),
                        std::back_inserter(parameters));
    }
    nn::Sgd sgd(parameters);
    std::function<NDArray()> step = [&] {
      const Record record;
      NDArray scores = nets[0](x);
      for (int i = 1; i < towers; ++i) scores = scores * nets[i](x);
      const NDArray loss = CrossEntropy(scores, labels);
      loss.Backward();
      sgd.Step();
      return loss.Detach();
    };
    if (captured) step = Capture(step);
    for (int i = 0; i < 3; ++i) step();
    return Weights(nets.back());
  };
  for (const int towers : {1, 2}) {
    EXPECT_EQ(train(towers, true), train(towers, false));
    if (sim_ != nullptr)
      ExpectLongestPath(::testing::Le(sim_->LastGraph().nodes - towers * towers));
  }
}

TEST_F(GraphBranches, ConvolutionsOverlapAndKeepTheEagerBits) {
  const NDArray x = RandomNormal(gpu_, {2, 4, 6, 6});
  nn::Conv2d first(4, 3), left(4, 3), right(4, 3);
  for (nn::Block* layer : {&first, &left, &right}) layer->Initialize(gpu_);
  const NDArray hidden = first(x);  // It has channels last.
  const auto both = [&] { return std::pair(left(hidden), right(hidden)); };
  const auto captured = Capture(both);
  for (int i = 0; i < 2; ++i) {
    const auto [a, b] = captured();
    EXPECT_EQ(Values(a), Values(left(hidden)));
    EXPECT_EQ(Values(b), Values(right(hidden)));
  }
  if (sim_ != nullptr) ExpectLongestPath(sim_->LastGraph().nodes / 2);
}

TEST_F(GraphBranches, DropoutsOfTheGluonReferenceDrawInTheirOrder) {
  Runtime reference(RuntimeOptions::GluonReference());
  const NDArray ones = Ones(reference.gpu(), {64});
  const auto draw = [&] {
    const NDArray first = ApplyDropout(ones, 0.5);
    return Stack({first, ApplyDropout(ones, 0.5)});
  };
  const auto captured = Capture(draw);
  const Record record;
  reference.Seed(3);
  const Floats expected = Values(draw());
  for (int i = 0; i < 2; ++i) {
    reference.Seed(3);
    EXPECT_EQ(Values(captured()), expected);
  }
}

}  // namespace
}  // namespace tally::testing
