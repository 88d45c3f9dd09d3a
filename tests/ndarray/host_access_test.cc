#include "tally/ndarray/host_access.h"

#include <cstring>

#include "tally/ndarray/array_state.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

class HostAccess : public RuntimeTest {
 protected:
  struct Traffic {
    size_t copies = 0;
    size_t bytes = 0;
  };

  // Reads `view` as from the CPU and as from a GPU, and compares both with a kernel's copy.
  static Traffic Read(const NDArray& view) {
    NDArray copy = Zeros(view.device(), view.shape());
    copy.CopyFrom(view);
    const Floats expected = Values(copy);
    EXPECT_EQ(Values(view), expected);

    const internal::ArrayState& state = internal::StateOf(view);
    Traffic traffic;
    Floats values(expected.size(), -1);
    internal::DownloadInPieces(
        state.spec,
        [&](void* host, size_t offset, size_t bytes) {
          ASSERT_LE(bytes, size_t{1} << 20);
          ASSERT_LE(offset + bytes, state.spec.ExtentBytes());
          std::memcpy(host, state.data() + offset, bytes);
          ++traffic.copies;
          traffic.bytes += bytes;
        },
        [&](const std::byte* element, int64_t index) {
          std::memcpy(&values.at(index), element, sizeof(float));
        });
    EXPECT_EQ(values, expected);
    return traffic;
  }
};

TEST_F(HostAccess, LeavesOutLargeGaps) {
  const NDArray table = Counting({6, 20000});
  EXPECT_EQ(Read(Slice(table, 1, 7, 8)).bytes, 6 * sizeof(float));
  const Traffic columns = Read(Transpose(Slice(table, 1, 7, 10)));
  EXPECT_EQ(columns.bytes, 18 * sizeof(float));
  EXPECT_EQ(columns.copies, 6);
}

TEST_F(HostAccess, CrossesSmallGapsInFewCopies) {
  const NDArray table = Counting({40000, 8});
  EXPECT_EQ(Read(Slice(table, 1, 2, 3)).copies, 2);
  EXPECT_EQ(Read(Transpose(table)).copies, 2);
}

TEST_F(HostAccess, ReadsRepeatedSingleAndNoElements) {
  const internal::TensorSpec repeated{DType::kFloat32, {2, 3, 4}, {0, 1, 0}};
  EXPECT_EQ(Read(internal::Alias(Counting({3}), repeated)).bytes, 3 * sizeof(float));
  EXPECT_EQ(Read(Counting({})).copies, 1);
  EXPECT_EQ(Read(Slice(Counting({3, 4}), 1, 2, 2)).copies, 0);
}

TEST_F(HostAccess, ConvertsAViewAndTakesNothingFromThePool) {
  const NDArray table = FromVector<int64_t>(cpu_, {1, 300, 0, 400}, {2, 2}, "table");
  const MemoryStats before = cpu_.memory();
  EXPECT_EQ(Slice(table, 1, 0, 1).ToVector<bool>(), (std::vector{true, false}));
  EXPECT_EQ(Transpose(table).ToVector<double>(), (std::vector<double>{1, 0, 300, 400}));
  EXPECT_THROW_WITH(Transpose(table).ToVector<uint8_t>(), InvalidArgument, "holds 300");
  EXPECT_EQ(cpu_.memory().peak_bytes, before.peak_bytes);
}

}  // namespace
}  // namespace tally::testing
