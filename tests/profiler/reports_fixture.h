// Histories for the tests of reports, and of the programs that show them.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "tally/profiler/history.h"
#include "tally/profiler/report/timeline.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {

// Each name, and how it reads once it is valid UTF-8.
inline std::map<std::string, std::string> AwkwardNames() {
  std::map<std::string, std::string> names = {{"bad\xff byte", "bad\uFFFD byte"}};
  for (const char* name : {R"(say "a", 'b' \)", "<img class=injected>&amp;", "<!--<script>",
                           "</script><p class=injected>", "{{data}}", "=1+1", "重み שכבה"}) {
    names[name] = name;
  }
  return names;
}

// Memory that rises and falls by 4 KiB, but for one spike of 1 MiB.
inline void AddSawtooth(internal::History& history, size_t events) {
  internal::LedgerRow row{.label = {.role = Role::kActivation}};
  for (size_t pair = 0; pair < events / 2; ++pair) {
    row.actual_bytes = pair == events / 6 ? 1 << 20 : 4096;
    history.AddLease("cpu", row);
    history.AddRelease("cpu", row);
  }
}

// In events: each of its two owners counts as twelve.
inline constexpr size_t kSawtoothOwners = 24;

inline internal::Recording CopyOf(const internal::History& history) {
  return history.Read(std::identity());
}

inline std::string PageOf(const internal::Profile& profile) {
  std::ostringstream page;
  internal::WriteHtml(profile, page);
  return page.str();
}

inline std::string PageOf(const internal::Recording& recording) {
  internal::Profile::Device cpu{"cpu", {.peak_bytes = 1 << 20, .peak_reserved_bytes = 1 << 20}};
  internal::AddTimeline(recording, cpu);
  return PageOf(internal::Profile{.dropped_events = recording.dropped, .devices = {cpu}});
}

class ReportsFixture : public RuntimeTest {
 protected:
  enum class Way { kEager, kHybridized, kCaptured };

  // Keeps a history of three steps, after the one that traces.
  void RecordTraining(Way way = Way::kEager) {
    nn::Sequential net = SmallMlp(cpu_);
    if (way == Way::kHybridized) net.Hybridize();
    nn::Adam optimizer(net.Parameters());
    std::function<NDArray(const NDArray&, const NDArray&)> step = [&](const NDArray& x,
                                                                      const NDArray& y) {
      return TrainStep(net, optimizer, x, y).Detach();
    };
    if (way == Way::kCaptured) step = Capture(step);
    const NDArray x = RandomNormal(cpu_, {32, 8});
    const NDArray y = RandomInt(cpu_, {32}, 0, 3);
    step(x, y);
    profiler_.Start();
    for (int i = 0; i < 3; ++i) step(x, y);
    profiler_.Stop();
  }

  void RecordAwkwardNames() {
    profiler_.Start();
    std::vector<NDArray> arrays;
    for (const auto& [name, text] : AwkwardNames()) {
      const ProfilerScope scope(name);
      arrays.push_back(Tanh(Vector({1, 2}), name));
    }
    profiler_.Stop();
  }

  Profiler& profiler_ = runtime_.profiler();
  ScratchFolder folder_;
  std::filesystem::path file_ = folder_.path() / "report";
};

}  // namespace tally::testing
