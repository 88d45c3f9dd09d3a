// The rows of the operator table. They are listed in *_cases.cc, and checked by checks.h.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tally/tally.h"
#include "tests/ops/reference.h"

namespace tally::testing {

// A size that each check chooses: none, one, a few, or the row's `large`.
inline constexpr int64_t kN = -1;

inline const std::vector<DType> kFloats = {DType::kFloat32, DType::kFloat64};
inline const std::vector<DType> kSigned = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                           DType::kInt64};
inline const std::vector<DType> kNumbers = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                            DType::kInt64, DType::kUInt8};
inline const std::vector<DType> kAllTypes = {DType::kFloat32, DType::kFloat64, DType::kInt32,
                                             DType::kInt64,   DType::kUInt8,   DType::kBool};

struct Input {
  Shape shape;
  double low = -3;  // The range of random values.
  double high = 3;
  std::optional<DType> dtype;  // If it is not the type under test.
  std::vector<double> values;  // Repeated to fill the shape, in place of random ones.
};

// Enough rows of kMatrix for its kernels to divide their work.
inline constexpr int64_t kLarge = 3500;
inline const Input kMatrix = {{kN, 19}};

struct Arguments {
  const NDArray& operator[](int index) const { return arrays[index]; }

  Device device;
  int64_t n;  // What kN stands for.
  std::vector<NDArray> arrays;
};

struct HostValues {
  const Tensor& operator[](int index) const { return tensors[index]; }

  int64_t n;
  std::vector<Tensor> tensors;
};

using Call = NDArray (*)(const Arguments&);
using Reference = std::function<Tensor(const HostValues&)>;

struct Case {
  std::string name;
  std::vector<Input> inputs;
  Call call;

  // The right result; or, for a random operator, expectations that any right one meets.
  Reference reference;
  void (*property)(const HostValues&, const Tensor& result) = nullptr;

  std::vector<DType> types = kFloats;
  std::optional<DType> result_type;  // If it is not the type under test.
  bool differentiable = true;
  bool refuses_empty = false;
  int64_t large = 0;  // A kN at which the kernels divide their work. 0 if another row covers that.

  // False at a kink, or through float32, where differences say nothing of higher derivatives.
  bool smooth = true;
};

// A call that throws InvalidArgument. Its inputs are float32 unless they say otherwise.
struct Refusal {
  std::string message;  // A part of it.
  std::vector<Input> inputs;
  Call call;
  bool by_kernel = false;  // The call returns, and reading its result throws.
};

struct Table {
  void Add(Case row) { cases.push_back(std::move(row)); }
  void Refuse(Refusal row) { refusals.push_back(std::move(row)); }

  std::vector<Case> cases;
  std::vector<Refusal> refusals;
};

// Elementwise references.
inline Reference Unary(double (*formula)(double)) {
  return [formula](const HostValues& x) { return Map(x[0], formula); };
}

inline Reference Binary(double (*formula)(double, double)) {
  return [formula](const HostValues& x) { return Zip(x[0], x[1], formula); };
}

void AddElementwiseCases(Table& table);
void AddMathCases(Table& table);
void AddSelectionCases(Table& table);
void AddMovementCases(Table& table);
void AddReductionCases(Table& table);
void AddProductCases(Table& table);
void AddConvolutionCases(Table& table);
void AddSequenceCases(Table& table);
void AddLossCases(Table& table);
void AddNormalizationCases(Table& table);
void AddPoolCases(Table& table);
void AddStatefulCases(Table& table);

}  // namespace tally::testing
