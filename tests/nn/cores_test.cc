#include <sched.h>
#include <unistd.h>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

// Here, because this program links oneDNN. CTest also runs it with OMP_PROC_BIND set.
TEST(Cores, ARuntimeHasAllThatTheProgramWasGiven) {
  const Runtime runtime;
  cpu_set_t given;
  cpu_set_t usable;
  ASSERT_EQ(sched_getaffinity(getppid(), sizeof given, &given), 0);
  ASSERT_EQ(sched_getaffinity(0, sizeof usable, &usable), 0);
  EXPECT_EQ(CPU_COUNT(&usable), CPU_COUNT(&given));
}

}  // namespace
}  // namespace tally::testing
