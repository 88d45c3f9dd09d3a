// The linker sends the program's calls of dlsym here, so that a function without a stand-in cannot
// quietly come from NVIDIA's library.

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <string_view>

#include "tests/cuda_sim/machine.h"

namespace tally::sim {
namespace {

// These need no driver.
constexpr auto kRealFunctions = std::to_array<std::string_view>(
    {"cudnnCreateTensorDescriptor", "cudnnDestroyTensorDescriptor",
     "cudnnDropoutGetReserveSpaceSize", "cudnnGetErrorString", "cudnnGetTensor4dDescriptor",
     "cudnnSetTensor4dDescriptor", "cudnnCreateFilterDescriptor", "cudnnDestroyFilterDescriptor",
     "cudnnGetFilter4dDescriptor", "cudnnSetFilter4dDescriptor", "cudnnCreateConvolutionDescriptor",
     "cudnnDestroyConvolutionDescriptor", "cudnnGetConvolution2dDescriptor",
     "cudnnSetConvolution2dDescriptor", "cudnnGetConvolutionGroupCount",
     "cudnnSetConvolutionGroupCount", "cudnnGetConvolutionMathType", "cudnnSetConvolutionMathType",
     "cudnnGetConvolution2dForwardOutputDim"});

}  // namespace

// NOLINTBEGIN(*identifier*)
extern "C" void* __real_dlsym(void* library, const char* name);

extern "C" void* __wrap_dlsym(void* library, const char* name) {
  const std::string_view function = name;
  const bool nvml = function.starts_with("nvml");
  const bool nvidias = nvml || function.starts_with("cu") || function.starts_with("nccl");
  if (!nvidias || std::ranges::count(kRealFunctions, function) > 0) {
    return __real_dlsym(library, name);
  }
  void* address = nullptr;
  TheMachine().Call("dlsym", [&] {
    if (nvml && !TheMachine().settings.nvml_present) return 0;
    address = __real_dlsym(RTLD_DEFAULT, name);
    Require(address != nullptr, 1, function, " is not modelled");
    return 0;
  });
  return address;
}
// NOLINTEND(*identifier*)

}  // namespace tally::sim
