// What is expected of each row of the operator table, on any device.
#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "tests/ops/case.h"
#include "tests/ops/trial.h"

namespace tally::testing {

// With the table's other sizes, it leaves a part of a vector over.
inline constexpr int64_t kFew = 5;

// Against the reference, in each of the row's types.
void CheckValues(const Device& device, const Case& row, int64_t n);

// float64 against finite differences, an element at a time; and each input's alone against that.
void CheckDerivatives(const Device& device, const Case& row);

// In float64, eager and captured, each recorded derivative up to the third against finite
// differences of the one before. Returns the message if Grad refuses, and else nothing.
std::string CheckHigherDerivatives(const Device& device, const Case& row);

// float32 against float64.
void CheckFloatGradients(const Device& device, const Case& row, int64_t n);

// In bfloat16, the result and the gradients are those that float32 gives for the same values, but
// for rounding, and captured they have the same bits. Every other input has `layout`.
void CheckBFloat16(const Device& device, const Case& row, Layout layout);

// The same with each input in another type than the rest, and with float32 under Autocast.
void CheckMixedTypes(const Device& device, const Case& row);

// The first two recorded derivatives are close to those in float32, eager and captured.
void CheckHigherDerivativesInBFloat16(const Device& device, const Case& row);

// No layout of the inputs or of the head gradient changes the result or the gradients.
void CheckLayouts(const Device& device, const Case& row);

void CheckEmpty(const Device& device, const Case& row);

// At the row's large size: right on the first device, and equal to the bit on the others.
void CheckLarge(std::span<const Device> devices, const Case& row);

// The result and the gradients are those on `other`: to the bit if `exact`, else but for rounding.
void CheckAgainst(const Device& device, const Device& other, const Case& row, int64_t n,
                  bool exact);

// Captured, the result and the gradients are those of eager calls.
void CheckCaptured(const Device& device, const Case& row);

// Eager and captured, a dry run's books are the real run's. Both devices have seen the same calls.
void CheckDryRun(const Device& real, const Device& dry, const Case& row);

// A history has the same nodes eager and captured, each under its scope. Returns how many.
size_t CheckHistory(Runtime& runtime, const Case& row);

void CheckRefusal(const Device& device, const Refusal& row);

// Runs the row forward and backward. Returns the names of the rules that it put on the tape.
std::set<std::string> Exercise(const Device& device, const Case& row);

}  // namespace tally::testing
