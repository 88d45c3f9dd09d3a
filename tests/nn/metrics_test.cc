#include "tally/nn/metrics.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/support/runtime_test.h"

namespace tally {
namespace {

class AccuracyTest : public testing::RuntimeTest {
 protected:
  double Of(const std::vector<float>& scores, const std::vector<int32_t>& labels) {
    const int64_t rows = std::ssize(labels);
    return nn::Accuracy(FromVector(cpu_, scores, {rows, std::ssize(scores) / rows}),
                        FromVector(cpu_, labels, {rows}));
  }
};

TEST_F(AccuracyTest, CountsRowsWhoseBestScoreIsAtTheLabel) {
  EXPECT_EQ(Of({1, 2, -1, -2, 0, 5, 5, 0}, {1, 0, 0, 0}), 0.75);
}

TEST_F(AccuracyTest, TheFirstOfEqualScoresWins) {
  EXPECT_EQ(Of({0, 3, 3}, {1}), 1);
  EXPECT_EQ(Of({0, 3, 3}, {2}), 0);
}

TEST_F(AccuracyTest, ARowWithANanIsWrong) { EXPECT_EQ(Of({NAN, 0, 1, NAN}, {0, 0}), 0); }

TEST_F(AccuracyTest, RefusesBadArguments) {
  const auto expect_refusal = [&](const Shape& scores, const NDArray& labels, const char* cause) {
    EXPECT_THROW_WITH(nn::Accuracy(Zeros(cpu_, scores), labels), InvalidArgument, cause);
  };
  const NDArray labels = FromVector<int64_t>(cpu_, {0, 2}, {2});
  expect_refusal({2}, labels, "must be [rows, classes]");
  expect_refusal({2, 0}, labels, "not empty");
  expect_refusal({3, 4}, labels, "the labels are [2], but scores [3, 4] need [3]");
  expect_refusal({2, 4}, Zeros(cpu_, {2}), "must be integers");
  expect_refusal({2, 2}, labels, "row 1 has label 2, but there are 2 classes");
  expect_refusal({1, 2}, FromVector<int64_t>(cpu_, {-1}, {1}), "row 0 has label -1");
}

}  // namespace
}  // namespace tally
