#include <tally/tally.h>

#include "tests/command/run_command.h"

namespace tally::testing {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

class ProfileCommands : public CommandTest {
 protected:
  ProfileCommands() {
    WriteProfileOf("old.json", {{"steady", 64}, {"grows", 32}, {"goes", 4}});
    WriteProfileOf("new.json", {{"steady", 64}, {"grows", 40}, {"comes", 1}});
  }

  // Each scope holds so many KiB.
  void WriteProfileOf(const char* name, const std::map<std::string, int64_t>& scopes,
                      bool on_gpu = false) const {
    Runtime runtime({.dry_run = true});
    std::vector<NDArray> arrays;
    for (const auto& [scope_name, kib] : scopes) {
      const ProfilerScope scope(scope_name);
      arrays.push_back(Zeros(on_gpu ? runtime.gpu() : runtime.cpu(), {kib, 256}));
    }
    runtime.profiler().WriteJson(folder.path() / name);
  }
};

TEST_F(ProfileCommands, DiffListsTheLargestChangesFirst) {
  EXPECT_THAT(Tally("diff old.json new.json", 1),
              AllOf(ContainsRegex("peak +100 KiB +105 KiB +\\+5.00 KiB +\\+5.00%\n"),
                    ContainsRegex("grows .*\\+25.00%\n +goes .*-100.00%\n +comes +- +1.00 KiB"),
                    Not(HasSubstr("steady")), HasSubstr("cpu grew by 5120 bytes")));
  const nlohmann::json diff = JsonOf("diff old.json new.json", 1);
  EXPECT_EQ(diff["passed"], false);
  EXPECT_EQ(diff["devices"][0]["change_bytes"], 5120);
  EXPECT_EQ(diff["devices"][0]["blocks"][1]["change_bytes"], -4096);
}

TEST_F(ProfileCommands, DiffFailsOnlyPastTheTolerance) {
  for (const auto& [tolerance, status] :
       std::map<std::string, int>{{"5%", 0}, {"4.99%", 1}, {"5KiB", 0}, {"5119", 1}, {"5kB", 1}}) {
    EXPECT_THAT(Tally("diff old.json new.json --tolerance " + tolerance, status),
                HasSubstr(status == 0 ? "Passed" : "Failed"));
  }
  EXPECT_THAT(Tally("diff new.json old.json"), HasSubstr("Passed"));
  EXPECT_THAT(Tally("diff old.json old.json"), HasSubstr("Passed"));
  for (const std::string tolerance : {"0.01", "-1%", "nan%", "much"})
    EXPECT_THAT(RefusalOf("diff old.json new.json --tolerance=" + tolerance), HasSubstr("as 1%"));
}

TEST_F(ProfileCommands, DiffJudgesEachDeviceByItself) {
  WriteProfileOf("gpu.json", {{"small", 1}}, /*on_gpu=*/true);
  EXPECT_THAT(Tally("diff old.json gpu.json --tolerance 50%", 1),
              AllOf(HasSubstr("gpu0 grew by 1024 bytes"), Not(HasSubstr("cpu grew"))));
}

TEST_F(ProfileCommands, ReportWritesThePageButNeverOverItsProfile) {
  EXPECT_EQ(Tally("report old.json"), "Wrote old.html\n");
  EXPECT_THAT(ContentsOf(folder.path() / "old.html"), AllOf(HasSubstr("<html"), HasSubstr("goes")));
  EXPECT_EQ(JsonOf("report new.json --html page.html")["peak_bytes"], 105 << 10);
  EXPECT_THAT(ContentsOf(folder.path() / "page.html"), HasSubstr("comes"));
  EXPECT_THAT(RefusalOf("report old.json -o ./old.json"), HasSubstr("would replace old.json"));
  EXPECT_THAT(RefusalOf("report old.json -o absent/page.html"), HasSubstr("absent/page.html"));
}

}  // namespace
}  // namespace tally::testing
