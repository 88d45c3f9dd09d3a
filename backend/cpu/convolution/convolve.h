// Convolution on the CPU, and the three algorithms that it chooses from.
#pragma once

#include <cstddef>
#include <span>

#include "tally/backend/convolution.h"
#include "tally/backend/cpu/cpu_call.h"

namespace tally::internal {

struct ConvolutionAlgorithm;

// It depends on neither the processor nor the number of threads.
size_t CpuWorkspaceBytes(const Convolution& conv);

// No bit of the result depends on the number of threads.
void ConvolveOnCpu(const Convolution& conv, std::span<std::byte> workspace,
                   const Parallel& parallel);

// Whether parts of the batch of an image's pass can give the bits of the whole. Those of oneDNN
// cannot be relied on to, because it compiles a kernel for each number of images.
bool KeepsBitsInParts(const Convolution& conv);

// Tally's own convolution, which adds in float32. It takes any shape and layout, and stays quick
// with few channels.
const ConvolutionAlgorithm& DirectAlgorithm(const Convolution& conv);

// Whether the direct kernels give each task some output channels of all pixels, so that few pixels
// need no packed copy of a large weight.
bool StreamsWeight(const Convolution& conv);

// Winograd's convolution, for 3 x 3 kernels, takes fewer than half the multiplications. It suits
// those with enough channels and pixels to repay its transforms, and may be given no others.
bool SuitsWinograd(const Convolution& conv);
const ConvolutionAlgorithm& WinogradAlgorithm(const Convolution& conv);

// Float32 convolution by oneDNN 2.6 or 3, which runs on one thread for each slice of the batch. Its
// workspace is an allowance, from shapes alone: what it asks for depends on its version and the
// processor.
size_t OneDnnWorkspaceBytes(const Convolution& conv);

// What the process keeps of oneDNN's compiled kernels, outside every pool.
inline constexpr size_t kMostPlanBytes = size_t{8} << 20;

// x and y have channels last. Returns false, having done nothing, unless oneDNN is in the build
// and has a compiled kernel for this processor that keeps within the allowance, takes little memory
// itself and can be held to one thread. A lack of memory throws std::bad_alloc instead, because
// another algorithm would give other bits.
bool TryOneDnn(const Convolution& conv, std::span<std::byte> workspace, const Parallel& parallel);

}  // namespace tally::internal
