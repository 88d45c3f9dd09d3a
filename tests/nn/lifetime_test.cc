// Programs that end, or fork, at awkward moments.

#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <thread>

#include "absl/base/config.h"
#include "tests/support/runtime_test.h"

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
#include <sanitizer/lsan_interface.h>
#endif

namespace tally::testing {
namespace {

constexpr unsigned kSecondsBeforeAHang = 120;

// Its kernels are large enough to be queued, and oneDNN compiles new ones for each size of image.
class ImageTrainer {
 public:
  explicit ImageTrainer(const Device& device) : device_(device), net_(Net(device)) {}

  NDArray Step(int64_t side = 20) {
    const Record record;
    const NDArray loss = Mean(net_(RandomNormal(device_, {8, 16, side, side})));
    loss.Backward();
    sgd_.Step();
    return loss;
  }

  void StepWithoutWaiting() {
    for (const int64_t side : {20, 20, 20, 19, 18, 17}) Step(side);
  }

  bool Works(int64_t side) { return std::isfinite(Step(side).Item<float>()); }

 private:
  static nn::Sequential Net(const Device& device) {
    nn::Sequential net("net");
    net.Add(nn::Conv2d(16, 1));
    net.Add(nn::Conv2d(16, 3, {.groups = 16}));
    net.Initialize(device);
    return net;
  }

  Device device_;
  nn::Sequential net_;
  nn::Sgd sgd_{net_.Parameters()};
};

// Aborts unless `check` holds when this is destroyed.
struct LastWords {
  ~LastWords() {
    if (!check()) std::abort();
  }

  std::function<bool()> check;
};

// Runs `main` in a new process, and exits as a return from it would.
void ExpectExit(void (*main)(), int status = 0, const char* errors = "^$") {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((alarm(kSecondsBeforeAHang), main(), std::exit(0)), ::testing::ExitedWithCode(status),
              errors);
}

// In the AddressSanitizer build, most of these also show that nothing has leaked.
TEST(ExitDeathTest, AnEmptyProgramIsClean) {
  ExpectExit([] {});
  ExpectExit([] { const Runtime runtime; });
}

TEST(ExitDeathTest, ReturningFromMainWithWorkPendingIsClean) {
  ExpectExit([] {
    Runtime runtime({.threads = 2});
    ImageTrainer trainer(runtime.cpu());
    Capture([&] { return trainer.Step(); })();
    trainer.StepWithoutWaiting();
  });
}

#ifdef ABSL_HAVE_ADDRESS_SANITIZER
TEST(ExitDeathTest, APlantedLeakIsCaught) {
  // On a thread, whose stack then holds no stale pointer.
  ExpectExit([] { std::jthread([] { new NDArray(Zeros(Runtime().cpu(), {1})); }); }, 1,
             "LeakSanitizer");
}
#endif

// Where no Runtime waits, the process ends with tasks that only oneTBB's own heap points to.
// LeakSanitizer does not search that, and would report them. It checks once, so this comes first.
void ForgoTheLeakCheckAtExit() {
#ifdef ABSL_HAVE_ADDRESS_SANITIZER
  __lsan_do_leak_check();
#endif
}

TEST(ExitDeathTest, CallingExitWithWorkPendingIsClean) {
  ExpectExit([] {
    ForgoTheLeakCheckAtExit();
    Runtime runtime({.threads = 2});
    runtime.profiler().Start();
    ImageTrainer trainer(runtime.cpu());
    trainer.StepWithoutWaiting();
    std::exit(0);
  });
}

TEST(ExitDeathTest, AStaticRuntimeFinishesItsWork) {
  ExpectExit([] {
    static NDArray loss;
    static const LastWords kWords{[] { return std::isfinite(loss.Item<float>()); }};
    static Runtime runtime({.threads = 2});
    static ImageTrainer trainer(runtime.cpu());
    trainer.Step().Item<float>();
    trainer.StepWithoutWaiting();
    loss = trainer.Step(16);
  });
}

TEST(ExitDeathTest, ATaskMayCallExit) {
  ExpectExit([] {
    ForgoTheLeakCheckAtExit();
    static Runtime runtime({.threads = 2});
    static ImageTrainer trainer(runtime.cpu());
    trainer.Step().Item<float>();
    runtime.engine().Push([] { trainer.StepWithoutWaiting(), std::exit(0); }, {});
    runtime.WaitAll();
    std::abort();
  });
}

TEST(ExitDeathTest, StaticsMayTrainAfterMainAndTheirRuntime) {
  ExpectExit([] {
    static std::optional<ImageTrainer> trainer;
    static const LastWords kWords{[] { return trainer->Works(20) && trainer->Works(9); }};
    static const ProfilerScope kScope("a scope for the whole of the program");
    Runtime runtime({.threads = 2});
    trainer.emplace(runtime.cpu()).Step();
    try {
      Zeros(runtime.cpu(), {}).Backward();
    } catch (const InvalidArgument&) {
      return;  // With an unfinished pass on this thread's books.
    }
    std::abort();
  });
}

TEST(ExitDeathTest, ThreadLocalArraysOutliveTheirRuntime) {
  ExpectExit([] {
    const auto keep = [] {
      thread_local NDArray kept;
      thread_local const LastWords kWords{[] {
        const ProfilerScope scope("the end of a thread");
        return Mean(kept + 1).Item<float>() == 201;
      }};
      Runtime runtime({.threads = 2});
      const NDArray ones = Ones(runtime.cpu(), {200, 200});
      kept = MatMul(ones, ones);
    };
    const std::jthread other(keep);
    keep();
  });
}

TEST(ExitDeathTest, ATaskThatThrowsReachesTheCallerAndKeepsNothing) {
  ExpectExit([] {
    Runtime runtime({.threads = 2});
    const auto fail = [&] {
      runtime.engine().Push([held = Ones(runtime.cpu(), {9})] { throw std::range_error("mine"); },
                            {.writes = {runtime.engine().NewVar()}});
    };
    fail();
    try {
      runtime.WaitAll();
      std::abort();
    } catch (const std::range_error&) {
      if (runtime.cpu().memory().live_bytes != 0) std::abort();
    }
    fail();  // And nobody asks.
  });
}

// A sanitizer's own locks do not survive a fork from several busy threads.
#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

bool IsRefusedAfterFork(const std::function<void()>& call) {
  try {
    call();
    return false;
  } catch (const Error& error) {
    return std::string_view(error.what()).find("before fork()") != std::string_view::npos;
  }
}

TEST(Fork, AChildNeverHangsWhateverTheParentsThreadsWereDoing) {
  auto runtime = std::make_unique<Runtime>(RuntimeOptions{.threads = 2});
  const Device cpu = runtime->cpu();
  const LeakDetector detector(cpu);  // So that every array takes the lock of the registry.
  std::optional<MemoryScope> scope(cpu);
  NDArray x = Ones(cpu, {4});
  const auto doubled = Capture([](const NDArray& input) { return input * 2; });
  const auto noise = Capture([&] { return RandomNormal(cpu, {4}); });
  const std::function<void()> calls[] = {[&] { noise(); },
                                         [&] { noise.stats(); },
                                         [&] { RandomNormal(cpu, {4}); },
                                         [&] { doubled(x); },
                                         [&] { runtime->Seed(1); },
                                         [&] { LeakDetector(cpu).Step(); },
                                         [&] { cpu.ReleaseCachedMemory(); },
                                         [&] { runtime->profiler().Table(cpu); }};
  const std::jthread caller([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) std::ranges::for_each(calls, [](const auto& call) { call(); });
  });
  const std::jthread compiler([](const std::stop_token& stop) {
    Runtime own({.threads = 1});
    ImageTrainer trainer(own.cpu());
    for (int side = 4; !stop.stop_requested(); side = 4 + side % 30) trainer.Step(side);
  });

  for (int round = 0; round < 30; ++round) {
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      alarm(kSecondsBeforeAHang);
      const bool refused = std::ranges::all_of(calls, IsRefusedAfterFork);
      x = {};
      scope.reset();
      runtime.reset();
      const bool trained = ImageTrainer(Runtime({.threads = 2}).cpu()).Works(3);
      std::exit(refused && trained ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0) << "round " << round;
  }
}

#endif

}  // namespace
}  // namespace tally::testing
