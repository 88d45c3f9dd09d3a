// The kernels of all formulas share a file, because most of its time in the compiler goes to
// Highway's headers.

#include "tally/imperative/builtin/elementwise_cpu.h"

#include <array>
#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "tally/ops/elementwise/formulas.h"
#include "tally/ops/fused/chain.h"

namespace tally::internal {

#define TALLY_CPU_KERNEL(Formula) template void Elementwise<Formula>::Run(const CpuCall&) const;
TALLY_FOR_EACH_FORMULA(TALLY_CPU_KERNEL)

namespace {

template <typename Formula>
void MapWithNumber([[maybe_unused]] double number, const ContiguousRun& run) {
  Formula formula{};
  if constexpr (!std::is_empty_v<Formula>) formula.number = number;
  MapFloatsForThisProcessor<Formula>()(formula, run);
}

// These take three times as long as a look-up. Each is f(x), or a gradient times f(x).
template <typename Formula>
constexpr bool kHasTable =
    std::same_as<Formula, GeluFormula> || std::same_as<Formula, GeluGradientFormula> ||
    std::same_as<Formula, GeluTanhFormula> || std::same_as<Formula, GeluTanhGradientFormula>;

// f(x) for each bfloat16 x, by its bits. Usual values touch few of its cache lines.
template <typename Formula>
struct FormulaTable {
  FormulaTable() {
    std::array<float, 256> ones;
    ones.fill(1);
    for (uint32_t i = 0; i < values.size(); ++i) values[i] = std::bit_cast<float>(i << 16);
    for (size_t i = 0; i < values.size(); i += ones.size()) {
      ContiguousRun run{.size = std::ssize(ones), .output = &values[i], .inputs = {ones.data()}};
      run.inputs[kInputsOf<Formula> - 1] = run.output;
      MapWithNumber<Formula>(0, run);
    }
  }

  // Writes kCount results only once it has read their inputs, so that compilers join them.
  template <int kCount>
  void Map(const ContiguousRun& run, int64_t first) const {
    const auto* x = static_cast<const float*>(run.inputs[kInputsOf<Formula> - 1]) + first;
    float results[kCount];
    for (int i = 0; i < kCount; ++i) {
      uint16_t upper_half = 0;
      std::memcpy(&upper_half, reinterpret_cast<const char*>(x + i) + 2, 2);
      results[i] = values[upper_half];
    }
    if constexpr (kInputsOf<Formula> == 2) {
      const auto* gradient = static_cast<const float*>(run.inputs[0]) + first;
      for (int i = 0; i < kCount; ++i) results[i] *= gradient[i];
    }
    std::memcpy(static_cast<float*>(run.output) + first, results, sizeof(results));
  }

  std::array<float, 1 << 16> values;
};

// The same bits as MapWithNumber, where the last input holds only values of bfloat16.
template <typename Formula>
void MapRounded([[maybe_unused]] double number, const ContiguousRun& run) {
  if constexpr (kHasTable<Formula>) {
    static const FormulaTable<Formula> table;
    const ContiguousRun own = run;  // No store can alias it.
    int64_t i = 0;
    for (; i + 4 <= own.size; i += 4) table.template Map<4>(own, i);
    for (; i < own.size; ++i) table.template Map<1>(own, i);
  } else {
    MapWithNumber<Formula>(number, run);
  }
}

template <typename... Formulas>
constexpr auto FloatKernelsOf(FormulaList<Formulas...> /*list*/) {
  return std::array{std::array{&MapWithNumber<Formulas>, &MapRounded<Formulas>}...};
}

}  // namespace

Chain::FloatKernel Chain::KernelOf(int formula, bool of_bfloat16) {
  static constexpr auto kKernels = FloatKernelsOf(ChainFormulas());
  return kKernels[formula][of_bfloat16 ? 1 : 0];
}

}  // namespace tally::internal
