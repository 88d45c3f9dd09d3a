#include "tally/engine/exec/affinity.h"

#include <dlfcn.h>
#include <sched.h>

#include <chrono>
#include <vector>

namespace tally::internal {
namespace {

// Null unless some library has brought OpenMP into the process.
template <typename Signature>
Signature* OpenMpFunction(const char* name) {
  return reinterpret_cast<Signature*>(dlsym(RTLD_DEFAULT, name));
}

void AddOpenMpPlace(int place, cpu_set_t& cores) {
  std::vector<int> ids(OpenMpFunction<int(int)>("omp_get_place_num_procs")(place));
  OpenMpFunction<void(int, int*)>("omp_get_place_proc_ids")(place, ids.data());
  for (const int id : ids) CPU_SET(id, &cores);
}

}  // namespace

int CurrentCore() { return sched_getcpu(); }

void AvoidCore(int core) {
  using Clock = std::chrono::steady_clock;
  // Where threads outnumber cores, some must share one, and moving on would never end.
  constexpr std::chrono::milliseconds kRest{2};
  thread_local Clock::time_point rested;
  if (core < 0 || core != CurrentCore() || Clock::now() < rested) return;
  rested = Clock::now() + kRest;

  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(core, &others);
  if (CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

void UndoOpenMpBinding() {
  const auto count_places = OpenMpFunction<int()>("omp_get_num_places");
  const int places = count_places == nullptr ? 0 : count_places();
  cpu_set_t allowed;
  if (places < 2 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t cores{};
  AddOpenMpPlace(0, cores);
  if (!CPU_EQUAL(&allowed, &cores)) return;  // Somebody else has chosen these.
  for (int place = 1; place < places; ++place) AddOpenMpPlace(place, cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

}  // namespace tally::internal
