#include "tests/ops/table.h"

#include "gtest/gtest.h"

namespace tally::testing {

Table WholeTable() {
  Table table;
  AddElementwiseCases(table);
  AddMathCases(table);
  AddSelectionCases(table);
  AddMovementCases(table);
  AddReductionCases(table);
  AddProductCases(table);
  AddConvolutionCases(table);
  AddSequenceCases(table);
  AddLossCases(table);
  AddNormalizationCases(table);
  AddPoolCases(table);
  AddStatefulCases(table);
  return table;
}

void ForEachCase(absl::FunctionRef<void(const Case&)> check) {
  for (const Case& row : WholeTable().cases) {
    SCOPED_TRACE(row.name);
    EXPECT_NO_THROW(check(row));
  }
}

}  // namespace tally::testing
