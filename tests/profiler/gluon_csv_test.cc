#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

class GluonCsvTest : public RuntimeTest {
 protected:
  std::filesystem::path Write(const std::filesystem::path& path) {
    return runtime_.profiler().WriteGluonCsv(cpu_, path);
  }

  std::vector<Allocation> Rows() { return runtime_.profiler().GluonRows(cpu_); }

  ScratchFolder folder_;
};

TEST_F(GluonCsvTest, ListsLiveAndCachedChunksByNameAndThenByAge) {
  const NDArray first = Zeros(cpu_, {32}, "b");
  const NDArray second = Zeros(cpu_, {1}, "b");
  Ones(cpu_, {64});
  RandomUniform(cpu_, {63});
  const NDArray capital = Zeros(cpu_, {2}, "Z");
  const std::filesystem::path file = Write(folder_.path());
  EXPECT_EQ(file.filename(), "gpu_memory_profile-pid_" + std::to_string(getpid()) + ".csv");
  EXPECT_EQ(ContentsOf(file), R"("Attribute Name","Requested Size","Device","Actual Size","Reuse?"
"<unk>:Z","8","0","64","0"
"<unk>:_random_uniform","252","0","256","1"
"<unk>:b","128","0","128","0"
"<unk>:b","4","0","64","0"
)");
}

TEST_F(GluonCsvTest, RowsAddUpToThePoolAfterCapturedTraining) {
  nn::Sequential net = SmallMlp(cpu_);
  net.Hybridize();
  nn::Adam adam(net.Parameters());
  TrainStep(net, adam, Ones(cpu_, {2, 4}), FromVector<int64_t>(cpu_, {0, 1}, {2}));
  const std::vector<Allocation> rows = runtime_.profiler().GluonRows(cpu_);
  EXPECT_EQ(ActualBytes(rows), cpu_.memory().reserved_bytes);
  checks::RequireRow(rows, "mlp:dense0:arg_grad:weight", 256);
  checks::RequireRow(rows, "mlp:dense0:optimizer_state:weight", 256);
}

TEST_F(GluonCsvTest, AnOrdinaryRuntimeNamesLeavesAndTheirGradients) {
  const ProfilerScope scope("s");
  NDArray a = Ones(cpu_, {2, 3}, "A");
  NDArray unnamed = Ones(cpu_, {3, 5});
  a.AttachGrad();
  unnamed.AttachGrad();
  a.grad();
  checks::RequireRow(Rows(), "s:in_arg:A", 24, Role::kData);
  checks::RequireRow(Rows(), "s:arg_grad:A", 24, Role::kGradient);
  checks::RequireRow(Rows(), "s:_ones", 60, Role::kData);

  const Record record;
  for (const std::string writer : {"first", "second"}) {
    MatMul(a, unnamed, writer).Backward();
    checks::RequireRow(Rows(), "s:" + writer + "_backward", 24, Role::kGradient);
    checks::RequireRow(Rows(), "s:" + writer + "_backward", 60, Role::kGradient);
  }
  checks::RequireRow(Live(), "s:A", 24, Role::kGradient);
}

TEST_F(GluonCsvTest, AnOrdinaryRuntimeNamesAnArrayAfterItsLatestUse) {
  auto one = Capture([](const NDArray& x) { return Sum(x); });
  auto two = Capture([](const NDArray& x, const NDArray& y) { return Sum(x) + Sum(y); });
  NDArray a = Ones(cpu_, {100}, "A");
  NDArray b = Ones(cpu_, {200}, "B");
  one(a);
  checks::RequireRow(Rows(), "<unk>:in_arg:data", 400, Role::kData);
  two(b, a);
  checks::RequireRow(Rows(), "<unk>:in_arg:data0", 800);
  checks::RequireRow(Rows(), "<unk>:in_arg:data1", 400);
  a.AttachGrad();
  checks::RequireRow(Rows(), "<unk>:in_arg:A", 400);

  b = NDArray();
  checks::RequireRow(Rows(), "<unk>:in_arg:data0", 800);  // Cached.
  b = Zeros(cpu_, {200}, "C");
  checks::RequireRow(Rows(), "<unk>:C", 800);
  one(b);
  b = std::move(b) * 2;  // In the same memory.
  checks::RequireRow(Rows(), "<unk>:" + std::string(b.name()), 800);
}

TEST_F(GluonCsvTest, OnlyTheReferencePlansCudnnsWorkspaceForDropout) {
  for (const bool reference : {false, true}) {
    Runtime runtime({.dry_run = true, .gluon_rules = reference});
    const Record record;
    ApplyDropout(Ones(runtime.gpu(), {64}), 0.5);
    EXPECT_EQ(std::ranges::count(Owners(runtime.profiler().GluonRows(runtime.gpu())),
                                 "resource:temp_space (dropout)/workspace"),
              reference ? 1 : 0);
  }
}

TEST_F(GluonCsvTest, TheReferenceFreesItsForwardSlotsLastAndInOrder) {
  Runtime runtime(RuntimeOptions::GluonReference());
  NDArray x = Ones(runtime.cpu(), {4});
  x.AttachGrad();
  auto f = Capture([](const NDArray& in) { return Tanh(Tanh(Tanh(in, "first"), "second")); });
  const Record record;
  const NDArray y = f(x);
  y.Backward();
  const auto cached = [&](const std::string& name) {
    return std::ranges::count(runtime.profiler().GluonRows(runtime.cpu()), name, &Allocation::name);
  };
  std::vector<NDArray> held;
  for (const std::string name : {"second", "first"}) {
    EXPECT_EQ(cached(name), 1) << name;
    held.push_back(Zeros(runtime.cpu(), {4}));
    EXPECT_EQ(cached(name), 0) << name;
  }
}

TEST_F(GluonCsvTest, UsersNamesStayText) {
  for (const auto& [name, cell] :
       std::vector<std::pair<std::string, std::string>>{{"a\",\"b\nc", "a\"\",\"\"b\nc"},
                                                        {"=1+1", "'=1+1"},
                                                        {" +1", "' +1"},
                                                        {"-1", "'-1"},
                                                        {"@A1", "'@A1"},
                                                        {"\t=1", "'\t=1"},
                                                        {"a=1", "a=1"}}) {
    const ProfilerScope scope(name);
    Zeros(cpu_, {1}, "x");
    EXPECT_THAT(ContentsOf(Write(folder_.path())), ::testing::HasSubstr("\n\"" + cell + ":x\","));
  }
}

TEST_F(GluonCsvTest, ReplacesAFileThroughALinkAndKeepsItsPermissions) {
  const auto file = folder_.Write("old.csv", "old");
  permissions(file, std::filesystem::perms::owner_all);
  create_symlink(file, folder_.path() / "link.csv");
  Write(folder_.path() / "link.csv");
  EXPECT_THAT(ContentsOf(file), ::testing::StartsWith("\"Attribute Name\""));
  EXPECT_EQ(status(file).permissions(), std::filesystem::perms::owner_all);
}

TEST_F(GluonCsvTest, AFailedWriteThrowsAndLeavesOnlyTheOldFile) {
  EXPECT_THROW_WITH(Write(folder_.path() / "none" / "a.csv"), IoError, "a.csv\": No such file");
  EXPECT_THROW_WITH(Write(""), IoError, "cannot write");

  const auto file = folder_.Write("old.csv", "old");
  rlimit usual = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &usual), 0);
  const rlimit tiny = {.rlim_cur = 10, .rlim_max = usual.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &tiny), 0);
  EXPECT_THROW_WITH(Write(file), IoError, "File too large");
  ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &usual), 0);
  ASSERT_NE(std::signal(SIGXFSZ, handler), SIG_ERR);
  EXPECT_EQ(ContentsOf(file), "old");
  EXPECT_EQ(std::ranges::distance(std::filesystem::directory_iterator(folder_.path())), 1);
}

}  // namespace
}  // namespace tally::testing
