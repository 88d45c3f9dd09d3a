// The --device flag of the examples and the benchmarks.
#pragma once

#include <tally/tally.h>

#include <charconv>
#include <string>
#include <string_view>

inline constexpr char kDeviceHelp[] = "Where to compute: cpu, gpu, gpu0, gpu1, ...";

// Throws Error, with the reason, if there is no such device.
inline tally::Device ChooseDevice(tally::Runtime& runtime, std::string_view name) {
  constexpr std::string_view kGpu = "gpu";
  if (name == "cpu") return runtime.cpu();
  if (name == kGpu) return runtime.gpu();
  if (name.starts_with(kGpu)) {
    int index = 0;
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(&name[kGpu.size()], end, index);
    if (error == std::errc() && stop == end) return runtime.gpu(index);
  }
  throw tally::InvalidArgument("--device must be cpu, gpu, or gpu and a number, not \"" +
                               std::string(name) + '"');
}
