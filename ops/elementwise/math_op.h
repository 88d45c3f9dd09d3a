#pragma once

#include <string_view>

#include "tally/backend/formula.h"
#include "tally/imperative/builtin/elementwise.h"

namespace tally::internal {

// For a formula whose gradient other operators compute from its input.
struct KeepsInput {
  static void Save(Saver& saver) { SaveKept(saver, Kept::kInput); }
};

struct SinFormula : KeepsInput {
  static constexpr std::string_view kName = "sin";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Sin(x);
  }
  static void Gradient(Backprop& backprop);
};

struct CosFormula : KeepsInput {
  static constexpr std::string_view kName = "cos";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Cos(x);
  }
  static void Gradient(Backprop& backprop);
};

struct ErfFormula : KeepsInput {
  static constexpr std::string_view kName = "erf";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Erf(x);
  }
  static void Gradient(Backprop& backprop);
};

struct Log1pFormula : KeepsInput {
  static constexpr std::string_view kName = "log1p";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Log1p(x);
  }
  static void Gradient(Backprop& backprop);
};

// For a formula that is flat between its jumps.
struct Staircase {
  static constexpr Types kTypes = Types::kNumeric;

  static void Gradient(Backprop& backprop);
};

struct FloorFormula : Staircase {
  static constexpr std::string_view kName = "floor";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Floor(x);
  }
};

struct RoundFormula : Staircase {
  static constexpr std::string_view kName = "round";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Round(x);
  }
};

struct SignFormula : Staircase {
  static constexpr std::string_view kName = "sign";

  template <typename V>
  TALLY_FORMULA V operator()(V x) const {
    return Sign(x);
  }
};

struct SquaredDifferenceFormula {
  static constexpr std::string_view kName = "squared_difference";

  template <typename V>
  TALLY_FORMULA V operator()(V a, V b) const {
    return (a - b) * (a - b);
  }
  static void Save(Saver& saver);
  static void Gradient(Backprop& backprop);  // For a `b` that has no history.
};

}  // namespace tally::internal
