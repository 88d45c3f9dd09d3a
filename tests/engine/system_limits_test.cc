#include "tally/engine/exec/system_limits.h"

#include <gtest/gtest.h>

#include <climits>
#include <string>

#include "tally/base/message.h"
#include "tally/tally.h"
#include "tests/support/scratch_folder.h"

namespace tally::internal {
namespace {

class SystemLimits : public ::testing::Test {
 protected:
  SystemLimits() { Put("proc/meminfo", "MemFree:  1024 kB\nMemAvailable:    8192000 kB"); }

  static size_t Mib(size_t count) { return count << 20; }
  static size_t LessMargin(size_t mib) { return Mib(mib - mib / 20 - 64); }

  void Put(const std::string& file, const std::string& text) {
    std::filesystem::create_directories((root_.path() / file).parent_path());
    root_.Write(file, text + "\n");
  }
  void PutMib(const std::string& file, size_t mib) { Put(file, std::to_string(Mib(mib))); }

  void JoinVersion2(const std::string& cgroup) {
    Put("proc/self/cgroup", "1:name=systemd:/other\n0::" + cgroup);
    Put("proc/self/mountinfo",
        "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /cg rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  }

  // As in a container, where each mount shows only its own subtree.
  void JoinVersion1() {
    Put("proc/self/cgroup", "5:cpuset:/\n4:memory:/box/a b\n3:cpu,cpuacct:/box/a b/job\n0::/");
    Put("proc/self/mountinfo",
        "31 22 0:27 / /cpuset rw - cgroup cgroup rw,cpuset\n"
        "32 22 0:28 /box/a\\040b /memory rw - cgroup cgroup rw,memory\n"
        "33 22 0:28 /box/other /other rw - cgroup cgroup rw,memory\n"
        "34 22 0:29 /box/a\\040b /cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct");
  }

  size_t Memory() const { return AvailableMemoryUnder(root_.path()); }
  int Cores() const { return CpuQuotaUnder(root_.path()); }

  ScratchFolder root_;
};

TEST_F(SystemLimits, WithoutCgroupsTheMachineDecides) {
  EXPECT_EQ(Memory(), LessMargin(8000));
  EXPECT_EQ(Cores(), INT_MAX);
}

TEST_F(SystemLimits, TheTightestOfTheAncestorsAndTheMachineDecides) {
  JoinVersion2("/pod/job");
  Put("cg/pod/job/memory.max", "max");
  PutMib("cg/pod/job/memory.current", 100);
  PutMib("cg/pod/memory.current", 1000);
  PutMib("cg/pod/memory.max", 50000);
  EXPECT_EQ(Memory(), LessMargin(8000));
  PutMib("cg/pod/job/memory.max", 2100);
  EXPECT_EQ(Memory(), LessMargin(2000));
  PutMib("cg/pod/memory.max", 2200);
  EXPECT_EQ(Memory(), LessMargin(1200));
  PutMib("cg/pod/job/memory.high", 500);
  EXPECT_EQ(Memory(), LessMargin(400));
}

TEST_F(SystemLimits, CachedFilesAreNotTakenButSharedMemoryIs) {
  JoinVersion2("/");
  PutMib("cg/memory.max", 1000);
  PutMib("cg/memory.current", 1000);
  Put("cg/memory.stat", Message("file ", Mib(900), "\nshmem ", Mib(300), "\ninactive_file ",
                                Mib(400), "\nactive_file ", Mib(200)));
  EXPECT_EQ(Memory(), LessMargin(600));
}

TEST_F(SystemLimits, AFullCgroupStillGivesABudget) {
  JoinVersion2("/");
  PutMib("cg/memory.max", 100);
  for (const size_t taken : {90, 100, 110}) {
    PutMib("cg/memory.current", taken);
    EXPECT_EQ(Memory(), 1);
  }
}

TEST_F(SystemLimits, ReadsTheMemoryOfVersion1) {
  JoinVersion1();
  PutMib("other/memory.limit_in_bytes", 1);
  Put("memory/memory.limit_in_bytes", "9223372036854771712");
  PutMib("memory/memory.usage_in_bytes", 500);
  EXPECT_EQ(Memory(), LessMargin(8000));
  PutMib("memory/memory.limit_in_bytes", 2500);
  EXPECT_EQ(Memory(), LessMargin(2000));
  Put("memory/memory.stat", Message("inactive_file 0\nhierarchical_memory_limit ", Mib(1200),
                                    "\ntotal_inactive_file ", Mib(300)));
  EXPECT_EQ(Memory(), LessMargin(1000));
}

TEST_F(SystemLimits, TheLeastQuotaIsRoundedUp) {
  JoinVersion2("/pod/job");
  Put("cg/pod/job/cpu.max", "max 100000");
  EXPECT_EQ(Cores(), INT_MAX);
  Put("cg/pod/job/cpu.max", "400000 100000");
  EXPECT_EQ(Cores(), 4);
  Put("cg/pod/cpu.max", "125000 50000");
  EXPECT_EQ(Cores(), 3);
  Put("cg/cpu.max", "1000 100000");
  EXPECT_EQ(Cores(), 1);
}

TEST_F(SystemLimits, ReadsTheQuotaOfVersion1) {
  JoinVersion1();
  Put("cpu,cpuacct/job/cpu.cfs_period_us", "100000");
  Put("cpu,cpuacct/job/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(Cores(), INT_MAX);
  Put("cpu,cpuacct/job/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(Cores(), 2);
}

TEST_F(SystemLimits, WhatIsNotUnderstoodSetsNoLimit) {
  JoinVersion2("/");
  Put("cg/memory.max", "");
  Put("cg/memory.stat", "\nactive_file");
  Put("cg/cpu.max", "100000 0");
  EXPECT_EQ(Memory(), LessMargin(8000));
  EXPECT_EQ(Cores(), INT_MAX);
}

TEST(AvailableMemory, ServesAsABudget) {
  Runtime runtime({.memory_budget = AvailableMemory(), .dry_run = true});
  EXPECT_NO_THROW(Zeros(runtime.cpu(), {1024}));
  EXPECT_THROW(Zeros(runtime.cpu(), {int64_t{1} << 44}), OutOfMemory);
}

}  // namespace
}  // namespace tally::internal
