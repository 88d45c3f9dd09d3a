// Threads run random programs on one Runtime, and each must see what it would on the serial
// executor, alone. TALLY_ROUNDS sets the number of seeds.

#include <array>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <optional>
#include <random>
#include <thread>

#include "tally/base/message.h"
#include "tally/ndarray/runtime_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

constexpr size_t kProgramBudget = size_t{1} << 30;

// What the threads share. Every array is a square of this `side`.
struct Commons {
  Commons(Runtime& runtime, int64_t side) : runtime(runtime), side(side) {}

  // Keeps `array`, and drops what some thread left before.
  void Leave(NDArray array) {
    const std::scoped_lock lock(mutex);
    std::swap(left, array);
  }

  Runtime& runtime;
  const int64_t side;
  const Device cpu = runtime.cpu();
  const NDArray constant = Tanh(RandomNormal(cpu, {side, side}));
  NDArray count = Zeros(cpu, {side, side});  // Every thread adds to it.
  const Captured<> mix = Capture([this](const NDArray& a, const NDArray& b) {
    return Tanh(MatMul(a, constant) + Transpose(b) * 2);
  });
  const Captured<void> shrink = Capture([](NDArray a, const NDArray& b) { a *= Sigmoid(b); });
  const Captured<> slope = Capture([](const NDArray& a) {
    NDArray leaf = a.Detach() + 1;
    leaf.AttachGrad();
    const Record record;
    Sum(Tanh(leaf) * leaf).Backward();
    return leaf.grad();
  });
  std::mutex mutex;
  NDArray left;
};

// Its calls are often wrong on purpose, and the errors are a part of what it sees.
class WildProgram {
 public:
  WildProgram(Commons& commons, unsigned seed) : commons_(commons), random_(seed) {
    for (NDArray& array : arrays_) array = Fresh();
  }

  std::vector<std::string> Run() && {
    for (int step = 0; step < 150; ++step) {
      std::optional<Record> record;
      if (Below(3) > 0) record.emplace();
      const Lane lane(Below(8) == 0 ? 1 : 0);
      const std::array kinds = {&WildProgram::Compute, &WildProgram::Compute, &WildProgram::Update,
                                &WildProgram::Replay,  &WildProgram::Descend, &WildProgram::Fail,
                                &WildProgram::Drop,    &WildProgram::Look};
      Attempt([&] { (this->*kinds[Below(kinds.size())])(Pick(), Copy(), Copy()); });
    }
    for (const NDArray& array : arrays_) Attempt([&] { See(array); });
    return std::move(seen_);
  }

 private:
  int Below(size_t bound) { return static_cast<int>(random_() % bound); }
  NDArray& Pick() { return arrays_[Below(arrays_.size())]; }
  NDArray Copy() { return Pick(); }
  void Either(std::initializer_list<std::function<void()>> choices) {
    choices.begin()[Below(choices.size())]();
  }

  NDArray Fresh() {
    NDArray array = commons_.constant * (Below(9) - 4);
    if (Below(2) == 0) array.AttachGrad();
    return array;
  }

  NDArray Indices(int64_t last) {
    std::vector<int64_t> indices(commons_.side);
    for (int64_t& index : indices) index = Below(indices.size());
    indices.back() = last;
    return FromVector(commons_.cpu, indices, {commons_.side});
  }

  void Attempt(const std::function<void()>& action) {
    try {
      action();
    } catch (const OutOfMemory&) {
      seen_.emplace_back("out of memory");  // The message counts other threads' bytes.
    } catch (const InvalidArgument& error) {
      seen_.emplace_back(error.what());
    }
  }

  void See(const NDArray& array) {
    const Floats values = Values(array);
    const std::string_view bytes(reinterpret_cast<const char*>(values.data()),
                                 values.size() * sizeof(float));
    seen_.push_back(internal::Message("values ", std::hash<std::string_view>()(bytes)));
  }

  void Compute(NDArray& out, const NDArray& a, const NDArray& b) {
    Either({[&] { out = Tanh(a * b - 1); }, [&] { out = Sigmoid(MatMul(a, b)); },
            [&] { out = Softmax(a, Below(2)) + Mean(b, 0); },
            [&] { out = Relu(a) * Slice(b, 1, 1, 2); }, [&] { out = Gather(a, 0, Indices(0)); },
            [&] { out = Transpose(a); }, [&] { out = Reshape(a, a.shape()); },
            [&] { out = Slice(Concat({a, b}, 1), 1, 1, commons_.side + 1); },
            [&] { out = a.Detach(); }});
  }

  void Update(NDArray& out, const NDArray& a, const NDArray& b) {
    Either({[&] { out -= a; }, [&] { out *= 0.5; }, [&] { out.CopyFrom(a); },
            [&] { out += Transpose(out); },
            [&] { Slice(out, 1, 0, 2).CopyFrom(Slice(a, 1, 1, 3)); },
            [&] { SetRows(out, Indices(1), b); }, [&] { commons_.count += 1; }});
  }

  void Replay(NDArray& out, const NDArray& a, const NDArray& b) {
    Either({[&] { out = commons_.mix(a, b); }, [&] { commons_.shrink(out, a); },
            [&] { out = commons_.slope(a); },
            [&] { out = Capture([&](const NDArray& x) { return Tanh(x + b); })(a); }});
  }

  void Descend(NDArray& out, const NDArray& a, const NDArray& /*b*/) {
    const NDArray leaf = Fresh();
    const Record record;
    out = Tanh(leaf * a);
    Sum(out).Backward({.accumulate = Below(2) == 0, .retain_graph = Below(3) > 0});
    for (const NDArray& array : {leaf, a}) Attempt([&] { See(array.grad()); });
  }

  void Fail(NDArray& out, const NDArray& a, const NDArray& b) {
    const int64_t beyond = commons_.side + Below(100);
    Either({[&] { out = Gather(a, 0, Indices(beyond)); }, [&] { Gather(a, 0, Indices(beyond)); },
            [&] { SetRows(out, Indices(beyond), b); }, [&] { out = a + Slice(b, 0, 0, 2); },
            [&] { out = a + Zeros(commons_.cpu, {kProgramBudget}); }});
  }

  void Drop(NDArray& out, const NDArray& a, const NDArray& /*b*/) {
    out = Fresh();
    commons_.Leave(a + 1);  // Shares a history with `a`, but no values.
  }

  void Look(NDArray& /*out*/, const NDArray& a, const NDArray& /*b*/) {
    Runtime& runtime = commons_.runtime;
    Either({[&] { See(a); }, [&] { See(Max(a, 0)); },
            [&] {
              const Var done = runtime.engine().NewVar();
              runtime.engine().Push([this, a] { See(a); }, {.writes = {done}});
              runtime.engine().Wait(done);
            },
            [&] { commons_.cpu.ReleaseCachedMemory(); },
            [&] { runtime.profiler().Table(commons_.cpu); },
            [&] {
              try {
                runtime.WaitAll();
              } catch (const InvalidArgument&) {  // Any thread's.
              }
            }});
  }

  Commons& commons_;
  std::mt19937 random_;
  std::array<NDArray, 5> arrays_;
  std::vector<std::string> seen_;
};

constexpr unsigned kPrograms = 3;

struct Sightings {
  std::array<std::vector<std::string>, kPrograms> seen;
  Floats count;
};

// Without an `executor`, each program has a thread, and the Runtime has its own executor.
Sightings RunWildPrograms(unsigned seed, std::unique_ptr<internal::Executor> executor) {
  const bool threaded = executor == nullptr;
  const auto rounding = seed % 5 == 4 ? PoolRounding::kUnpooled : PoolRounding::kSizeClasses;
  Runtime runtime(
      {.threads = 3, .seed = seed, .memory_budget = kProgramBudget, .pool_rounding = rounding},
      {.executor = std::move(executor)});
  if (seed % 4 == 3) runtime.profiler().Start();
  std::optional<LeakDetector> detector;
  if (seed % 7 == 1) detector.emplace(runtime.cpu());
  Sightings sightings;
  {
    Commons commons(runtime, seed % 3 == 0 ? 85 : 3 + seed % 20);  // From 80 on, work is queued.
    std::array<std::jthread, kPrograms> threads;
    for (unsigned i = 0; i < kPrograms; ++i) {
      const auto run = [&, i] {
        sightings.seen[i] = WildProgram(commons, seed * kPrograms + i).Run();
      };
      threaded ? void(threads[i] = std::jthread(run)) : run();
    }
    threads = {};
    sightings.count = Values(commons.count);
  }
  EXPECT_EQ(runtime.cpu().memory().live_bytes, 0);
  return sightings;
}

TEST(RandomPrograms, FromSeveralThreadsEqualTheSerialExecutor) {
  const char* const rounds = std::getenv("TALLY_ROUNDS");
  int values = 0;
  int errors = 0;
  for (unsigned seed = 0; seed < (rounds != nullptr ? std::stoul(rounds) : 10); ++seed) {
    SCOPED_TRACE(internal::Message("seed ", seed));
    const Sightings serial = RunWildPrograms(seed, internal::MakeSerialExecutor());
    for (const Sightings& other : {RunWildPrograms(seed, nullptr),
                                   RunWildPrograms(seed, internal::MakeShuffledExecutor(seed))}) {
      for (unsigned i = 0; i < kPrograms; ++i) {
        ASSERT_EQ(other.seen[i].size(), serial.seen[i].size());
        for (size_t j = 0; j < serial.seen[i].size(); ++j) {
          ASSERT_EQ(other.seen[i][j], serial.seen[i][j]) << "program " << i << ", sighting " << j;
          ++(serial.seen[i][j].starts_with("values") ? values : errors);
        }
      }
      ASSERT_EQ(other.count, serial.count);
    }
  }
  EXPECT_GT(errors, 0);
  EXPECT_GT(3 * values, errors) << "the programs fail too often to test much";
}

}  // namespace
}  // namespace tally::testing
