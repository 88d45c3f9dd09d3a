// Runtimes and their profiles.

#include <memory>
#include <string>
#include <string_view>

#include "bindings/c/boundary.h"

namespace tally::internal {
namespace {

// Reads only the first field, since the caller's struct may be shorter than ours.
template <typename Struct>
Struct& Sized(Struct* given, std::string_view argument) {
  if (NonNull(given, argument)->struct_size != sizeof(Struct)) {
    Reject(argument, "->struct_size is ", given->struct_size, ", but this version of Tally takes ",
           sizeof(Struct), "; set it to sizeof(*", argument, ")");
  }
  return *given;
}

}  // namespace

extern "C" {

TallyStatus TallyRuntimeCreate(const TallyRuntimeOptions* options, TallyRuntime* result) {
  return ApiCreate(result, [&] {
    const TallyRuntimeOptions given =
        options == nullptr ? TallyRuntimeOptions() : Sized(options, "options");
    return std::make_shared<RuntimeOnDevice>(
        RuntimeOptions{.threads = given.threads,
                       .seed = given.seed,
                       .memory_budget = given.memory_budget,
                       .on_memory_pressure = HandlerFor(given.on_pressure, given.pressure_context)},
        given.use_gpu, given.gpu_index);
  });
}

TallyStatus TallyProfileStats(TallyRuntime runtime, TallyMemoryStats* result) {
  return ApiCall([&] {
    const MemoryStats stats = Lookup<RuntimeOnDevice>(runtime)->device.memory();
    Sized(result, "result") = {.struct_size = sizeof(TallyMemoryStats),
                               .live_bytes = stats.live_bytes,
                               .peak_bytes = stats.peak_bytes,
                               .reserved_bytes = stats.reserved_bytes,
                               .allocations = stats.allocations};
  });
}

TallyStatus TallyProfileRows(TallyRuntime runtime, bool at_peak, TallyRowReceiver receive,
                             void* context) {
  return ApiCall([&] {
    NonNull(receive, "receive");
    const auto on = Lookup<RuntimeOnDevice>(runtime);
    const Profiler& profiler = on->runtime.profiler();
    for (const auto& row : at_peak ? profiler.AtPeak(on->device) : profiler.Live(on->device)) {
      const std::string role = Message(row.role);
      const TallyAllocation lent{.scope = row.scope.c_str(),
                                 .name = row.name.c_str(),
                                 .role = role.c_str(),
                                 .source = row.source.c_str(),
                                 .requested_bytes = row.requested_bytes,
                                 .actual_bytes = row.actual_bytes};
      receive(&lent, context);
    }
  });
}

TallyStatus TallyProfileTable(TallyRuntime runtime, TallyTextReceiver receive, void* context) {
  return ApiCall([&] {
    const auto on = Lookup<RuntimeOnDevice>(runtime);
    NonNull(receive, "receive")(on->runtime.profiler().Table(on->device).c_str(), context);
  });
}

}  // extern "C"
}  // namespace tally::internal
