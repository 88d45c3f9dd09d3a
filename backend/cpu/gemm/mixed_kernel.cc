// The instructions of AVX512-BF16 and AMX, and the choice of a kernel for this processor.

#include "tally/backend/cpu/gemm/mixed_kernel.h"

#include <cstdint>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tally/backend/cpu/gemm/mixed_kernel.cc"
#include "hwy/foreach_target.h"  // Must precede highway.h.
#include "hwy/highway.h"
#include "tally/backend/cpu/gemm/mixed_pairs-inl.h"
#include "tally/backend/cpu/gemm/mixed_portable-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tally::internal::HWY_NAMESPACE {
namespace mixed {
namespace {

#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
// These are in assembly because their intrinsics need a target that Highway lacks, and because GCC
// 12's do not tell the compiler which memory the tiles read.
struct X86Instructions {
  using Register = gemm::Vector;

  HWY_INLINE static Register Broadcast(float word) { return hn::Set(gemm::Floats(), word); }
  HWY_INLINE static Register Load(const float* from) { return hn::LoadU(gemm::Floats(), from); }
  HWY_INLINE static Register LoadFirst(const float* from, int64_t count) {
    return gemm::LoadFirst(from, count);
  }
  HWY_INLINE static void Store(Register x, float* to) { hn::StoreU(x, gemm::Floats(), to); }
  HWY_INLINE static void StoreFirst(Register x, int64_t count, float* to) {
    gemm::StoreFirst(x, count, to);
  }

  // Takes 8 or 16 floats.
  template <typename Halves>
  HWY_INLINE static hn::Vec<Halves> Narrow(Halves /*halves*/, const float* from) {
    const auto floats = hn::LoadU(hn::Rebind<float, Halves>(), from);
    hn::Vec<Halves> rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(floats.raw));
    return rounded;
  }

  HWY_INLINE static Register AddPairs(Register sums, Register a, Register b) {
    auto raw = sums.raw;
    asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    return {raw};
  }

  HWY_INLINE static void Configure(const TileConfiguration& configuration) {
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }

  static void Release() { asm volatile("tilerelease"); }

  template <int kTile>
  HWY_INLINE static void ZeroTile() {
    asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
  }

  template <int kTile>
  HWY_INLINE static void LoadTile(const float* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kTile>
  HWY_INLINE static void StoreTile(float* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kSums, int kA, int kB>
  HWY_INLINE static void AddTileProduct() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
};

// Highway has already checked for AVX-512, and that the system saves its registers.
bool HasPairs() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || eax < 1) return false;
  __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx);
  return (eax & bit_AVX512BF16) != 0;
}

// Linux lends the tiles only to a process that asks, and refuses if a signal stack is too small.
bool ObtainTiles() {
  constexpr unsigned kAmxBf16AndTile = 1U << 22 | 1U << 24;
  constexpr int kTileConfigurationState = 17;
  constexpr int kTileDataState = 18;
  constexpr unsigned kStates = 1U << kTileConfigurationState | 1U << kTileDataState;
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM.
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx);
  if ((edx & kAmxBf16AndTile) != kAmxBf16AndTile) return false;
  asm volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
  if ((eax & kStates) != kStates) return false;
  return syscall(SYS_arch_prctl, long{kRequestPermission}, long{kTileDataState}) == 0;
}

const MixedKernel* PairKernel() {
  static const bool kAvailable = HasPairs();
  return kAvailable ? &kPairKernel<X86Instructions> : nullptr;
}

const MixedKernel* TileKernel() {
  static const bool kAvailable = HasPairs() && ObtainTiles();
  return kAvailable ? &kTileKernel<X86Instructions> : nullptr;
}

// AMD's processors multiply pairs at twice their rate for floats, and Intel's at that rate or half.
bool PairsAreQuicker() { return __builtin_cpu_is("amd"); }
#else
const MixedKernel* PairKernel() { return nullptr; }
const MixedKernel* TileKernel() { return nullptr; }
bool PairsAreQuicker() { return false; }
#endif

}  // namespace
}  // namespace mixed

const MixedKernel* PortableKernelOnTarget() { return &mixed::kPortableKernel; }
const MixedKernel* PairKernelOnTarget() { return mixed::PairKernel(); }
const MixedKernel* TileKernelOnTarget() { return mixed::TileKernel(); }

const MixedKernel* QuickestKernelOnTarget() {
  if (const MixedKernel* tiles = mixed::TileKernel()) return tiles;
  const MixedKernel* pairs = mixed::PairKernel();
  return pairs != nullptr && mixed::PairsAreQuicker() ? pairs : &mixed::kPortableKernel;
}

}  // namespace tally::internal::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tally::internal {

HWY_EXPORT(PortableKernelOnTarget);
HWY_EXPORT(PairKernelOnTarget);
HWY_EXPORT(TileKernelOnTarget);
HWY_EXPORT(QuickestKernelOnTarget);

const MixedKernel& PortableMixedKernel() { return *HWY_DYNAMIC_DISPATCH(PortableKernelOnTarget)(); }
const MixedKernel* PairMixedKernel() { return HWY_DYNAMIC_DISPATCH(PairKernelOnTarget)(); }
const MixedKernel* TileMixedKernel() { return HWY_DYNAMIC_DISPATCH(TileKernelOnTarget)(); }
const MixedKernel& QuickestMixedKernel() { return *HWY_DYNAMIC_DISPATCH(QuickestKernelOnTarget)(); }

}  // namespace tally::internal
#endif
