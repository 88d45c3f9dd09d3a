// What operators say of themselves, for a graph to print, compare and reason with.

#include <cmath>
#include <vector>

#include "tally/imperative/builtin/basic_ops.h"
#include "tally/ops/attention/attention_op.h"
#include "tally/ops/movement/gather_op.h"
#include "tally/ops/pool/pool_op.h"
#include "tally/ops/random/random_op.h"
#include "tally/ops/reduce/reduce_op.h"
#include "tally/ops/update/update_op.h"
#include "tests/support/runtime_test.h"

namespace tally::testing {
namespace {

TEST(OperatorAttributes, PrintAsNamesAndValues) {
  const internal::Attributes attributes = {{"flag", true},   {"axis", -1},
                                           {"rate", 0.1},    {"dtype", DType::kInt32},
                                           {"cell", "lstm"}, {"sizes", std::vector<int64_t>{1, 2}}};
  EXPECT_EQ(internal::Message(attributes),
            "flag=true, axis=-1, rate=0.1, dtype=int32, cell=lstm, sizes=[1, 2]");
}

TEST(OperatorAttributes, CompareNumbersByTheirBits) {
  using internal::Attribute;
  EXPECT_EQ((Attribute{"x", std::nan("")}), (Attribute{"x", std::nan("")}));
  EXPECT_NE((Attribute{"x", 0.0}), (Attribute{"x", -0.0}));
  EXPECT_NE((Attribute{"x", 1.0}), (Attribute{"x", 1}));
  EXPECT_NE((Attribute{"x", 1.0}), (Attribute{"y", 1.0}));
}

TEST(OperatorAttributes, CoverWhatDecidesOnlyTheOutputsShapes) {
  const auto rows = internal::TensorSpec::RowMajor(DType::kFloat32, {2, 3});
  internal::TensorSpec columns = rows;
  columns.strides = {1, 2};
  EXPECT_NE(internal::FillOp(rows, 1).attributes(), internal::FillOp(columns, 1).attributes());
  EXPECT_NE(internal::SumOp(1).attributes(), internal::SumOp(1, 1).attributes());
  EXPECT_NE(internal::MaxPoolOp({.kernel = 2}, true).attributes(),
            internal::MaxPoolOp({.kernel = 2}, false).attributes());
  EXPECT_NE(internal::UniformOp({2}, 0, 1).attributes(),
            internal::UniformOp({3}, 0, 1).attributes());
}

TEST(OperatorTraits, OnlyOperatorsWithoutStepsOrStateArePure) {
  EXPECT_TRUE(internal::GatherOp(0).traits().pure());
  EXPECT_FALSE(internal::SetRowsOp(internal::TensorSpec()).traits().pure());
  EXPECT_FALSE(internal::RandomKeyOp().traits().pure());
  EXPECT_TRUE(internal::DropoutOp(0.5).traits().pure());
  EXPECT_TRUE(internal::SgdUpdateOp(nullptr, {}).traits().uses_step());
  EXPECT_TRUE(internal::AttentionOp({.heads = 1, .dropout = 0.5}).traits().pure());
}

}  // namespace
}  // namespace tally::testing
