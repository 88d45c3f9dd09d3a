// Gradients that are added to a sum in place.

#include <functional>
#include <vector>

#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

class AccumulationTest : public RuntimeTest {
 protected:
  static constexpr int64_t kRows = 701;
  static constexpr int64_t kWords = 300;
  static constexpr int64_t kWidth = 131;

  NDArray RandomLeaf(const Shape& shape) {
    NDArray leaf = RandomNormal(cpu_, shape);
    leaf.AttachGrad();
    return leaves_.emplace_back(leaf);
  }

  std::vector<Floats> Gradients() const {
    std::vector<Floats> gradients;
    gradients.reserve(leaves_.size());
    for (const NDArray& leaf : leaves_) gradients.push_back(Values(leaf.grad()));
    return gradients;
  }

  std::vector<NDArray> leaves_;
  NDArray tokens_ = RandomInt(cpu_, {kRows}, 0, kWords);
  NDArray table_ = RandomLeaf({kWords, kWidth});
};

TEST_F(AccumulationTest, SlicesOfTheRowsGiveTheBitsOfTheWhole) {
  const NDArray shift = RandomLeaf({kWidth});
  const NDArray gain = RandomLeaf({kWidth});
  const NDArray offset = RandomLeaf({kWidth});
  const NDArray weight = RandomLeaf({77, kWidth});
  const NDArray bias = RandomLeaf({77});
  const NDArray last = RandomLeaf({77, 3});
  const auto net = [&](const NDArray& tokens) {
    const NDArray x = ApplyLayerNorm(Gather(table_, 0, tokens) + shift, gain, offset);
    return MatMul(Linear(x, weight, bias), last);
  };
  const NDArray head = RandomNormal(cpu_, {kRows, 3});
  const Record record;
  net(tokens_).Backward(head);
  const std::vector<Floats> whole = Gradients();

  using Net = std::function<NDArray(const NDArray&)>;
  for (const Net& run : {Net(net), Net(Capture(net))}) {
    int64_t begin = 0;
    for (const int64_t end : {int64_t{2}, int64_t{5}, int64_t{263}, kRows}) {
      run(Slice(tokens_, 0, begin, end))
          .Backward(Slice(head, 0, begin, end), {.accumulate = begin > 0});
      begin = end;
    }
    EXPECT_TRUE(Gradients() == whole);
  }
}

TEST_F(AccumulationTest, ATiedWeightNeedsNoTemporary) {
  const NDArray few = Slice(tokens_, 0, 0, 2);
  const Record record;
  table_.grad();
  const size_t before = cpu_.memory().live_bytes;
  for (const bool accumulate : {false, true}) {
    Sum(Linear(Gather(table_, 0, few), table_)).Backward({.accumulate = accumulate});
  }
  EXPECT_LT(cpu_.memory().peak_bytes - before, sizeof(float) * kWords * kWidth / 10);
}

TEST_F(AccumulationTest, ASumThatIsSharedIsLeftAlone) {
  const NDArray x = Leaf({1, 2, 3});
  const NDArray head = Vector({10, 20, 30});
  const Record record;
  const NDArray y = x * 2;
  const NDArray picked = Gather(y, 0, FromVector<int64_t>(cpu_, {2, 2, 0}, {3}));
  (picked + y).Backward(head);
  EXPECT_EQ(Values(x.grad()), (Floats{80, 40, 120}));
  EXPECT_EQ(Values(head), (Floats{10, 20, 30}));
}

TEST_F(AccumulationTest, ABadIndexFailsTheSumUntilItIsOverwritten) {
  const Record record;
  Sum(Gather(table_, 0, tokens_)).Backward();
  Sum(Gather(table_, 0, tokens_ + kWords)).Backward({.accumulate = true});
  Sum(Gather(table_, 0, tokens_)).Backward({.accumulate = true});
  EXPECT_THROW_WITH(Values(table_.grad()), InvalidArgument, "out of range");
  Sum(Gather(table_, 0, tokens_)).Backward();
  EXPECT_EQ(Sum(table_.grad()).Item<float>(), kRows * kWidth);
}

}  // namespace
}  // namespace tally::testing
