#include <sys/resource.h>
#include <unistd.h>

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
