// One run of a row of the operator table.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "tests/ops/case.h"

namespace tally::testing {

enum class Layout {
  kRowMajor,
  kColumnMajor,
  kGapped,    // Every other element, from an odd offset.
  kRepeated,  // One element, as in the gradient of a sum.
};

struct Trial {
  DType dtype = DType::kFloat32;
  std::vector<Layout> layouts = {Layout::kRowMajor};  // Taken in turn by the inputs.
  Layout head_layout = Layout::kRowMajor;
  std::vector<int> wanted;  // The inputs to differentiate by.

  // Puts another operator before and after, so that gradients are temporaries and reach no leaf.
  bool chained = false;

  bool captured = false;
};

// Wants every gradient that the row has.
Trial FullTrial(const Case& row, DType dtype);

struct Outcome {
  DType dtype;
  Tensor result;
  Tensor head;                    // The gradient of the result.
  std::vector<Tensor> gradients;  // One for each input that was wanted.
  std::set<std::string> rules;    // The names on the tape.
};

// Seeded. Floating values are exact in float32, also after adding kStep, and never cross zero by
// it.
inline constexpr double kStep = 0x1p-17;
HostValues Draw(const std::vector<Input>& inputs, DType dtype, int64_t n);

Arguments Upload(const Device& device, const std::vector<Input>& inputs, const HostValues& values,
                 const Trial& trial);

// In training mode, from the same random state each time.
Outcome Run(const Device& device, const Case& row, const HostValues& values, const Trial& trial);

}  // namespace tally::testing
