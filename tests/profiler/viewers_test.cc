// What Chromium and pprof make of the reports.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>
#include <string>
#include <vector>

#include "absl/base/config.h"
#include "nlohmann/json.hpp"
#include "tally/base/message.h"
#include "tally/ndarray/take_profile.h"
#include "tally/profiler/outside_pool.h"
#include "tests/profiler/reports_fixture.h"

#define SKIP_WITHOUT(tool)                                                \
  if (kSanitized) GTEST_SKIP() << "Sanitizers do not see into " tool "."; \
  if (!Run("command -v " tool " | grep -v ^/snap/"))                      \
  GTEST_SKIP() << tool " is not installed, or is a snap, which cannot read the test's folder."

namespace tally::testing {
namespace {

using internal::History;
using internal::Message;
using Json = nlohmann::json;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;

#if defined(ABSL_HAVE_THREAD_SANITIZER) || defined(ABSL_HAVE_ADDRESS_SANITIZER)
constexpr bool kSanitized = true;
#else
constexpr bool kSanitized = false;
#endif

class ViewersTest : public ReportsFixture {
 protected:
  // Runs a shell command in the scratch folder, and keeps what it prints in output_.
  bool Run(const std::string& command) {
    const std::string line = Message("cd ", folder_.path(), " && ", command, " >out 2>errors");
    const bool succeeded = std::system(line.c_str()) == 0;
    output_ = ContentsOf(folder_.path() / (succeeded ? "out" : "errors"));
    return succeeded;
  }

  // Opens `page` with no network, and returns the value of the JavaScript function body `script`.
  Json Browse(const std::string& page, const std::string& script) {
    folder_.Write("page.html", page + R"(<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((node) => node.textContent);
        const click = (selector, text) => all(selector).find((b) => b.textContent === text).click();
        const answer = JSON.stringify((() => {)" +
                                   script + R"(})());
        document.documentElement.innerHTML = "<xmp></xmp>";
        document.querySelector("xmp").textContent = answer;</script>)");
    // Chromium's sandbox cannot start as root or in most containers.
    EXPECT_TRUE(
        Run("timeout 120 chromium --headless --no-sandbox --disable-gpu --no-proxy-server "
            "--disable-background-networking --host-resolver-rules='MAP * ~NOTFOUND' "
            "--user-data-dir=profile --dump-dom \"file://$PWD/page.html\""))
        << output_;
    const size_t begin = output_.find("<xmp>") + std::string_view("<xmp>").size();
    return Json::parse(output_.substr(begin, output_.rfind("</xmp>") - begin));
  }

  std::string Page() {
    profiler_.WriteHtml(file_);
    return ContentsOf(file_);
  }

  std::string Pprof(const std::string& options) {
    profiler_.WritePprof(cpu_, file_);
    EXPECT_TRUE(Run("timeout 120 go tool pprof -symbolize=none -unit=B " + options + " report"))
        << output_;
    return output_;
  }

  std::string output_;
};

std::vector<std::string> Strings(const Json& list) { return list; }

TEST_F(ViewersTest, ChromiumDrawsSortsAndFiltersThePage) {
  SKIP_WITHOUT("chromium");
  RecordTraining();
  const internal::OutsidePool graphs(internal::OutsidePool::kGraphs, size_t{50} << 40);
  const Json seen = Browse(Page(), R"js(
      const seen = {figure: texts("#figures b")[0], details: texts("#figures small"),
                    peak: texts("svg text.peak"),
                    layers: all("svg path[fill]").length, roles: texts("#legend button"),
                    blocks: texts("#tree summary > :first-child"),
                    sources: texts("#rows td:nth-child(8)"), times: all("#times tbody tr").length,
                    totals: texts("#roles .branch > :first-child"), savings: texts("#savings code")};
      all("#resident")[0].click();
      seen.resident = all("svg path.resident").length;
      click("#rows th button", "Name");
      seen.ascending = texts("#rows td:nth-child(2)");
      click("#rows th button", "Name");
      seen.descending = texts("#rows td:nth-child(2)");
      all("#filter")[0].value = "DENSE1 parameter";
      all("#filter")[0].dispatchEvent(new Event("input"));
      seen.filtered = texts("#rows td:nth-child(2)");
      return seen;)js");
  const std::string peak = internal::FormatBytes(cpu_.memory().peak_bytes);
  EXPECT_EQ(seen.at("figure").get<std::string>(), peak);
  EXPECT_THAT(Strings(seen.at("details")), Contains(HasSubstr("cached graphs 50.0 TiB")));
  EXPECT_THAT(Strings(seen.at("peak")), ElementsAre("peak " + peak));
  EXPECT_THAT(Strings(seen.at("roles")), IsSupersetOf({"parameter", "activation"}));
  EXPECT_EQ(seen.at("layers").get<size_t>(), seen.at("roles").size());
  EXPECT_THAT(Strings(seen.at("blocks")), IsSupersetOf({"mlp", "dense0", "dense1"}));
  EXPECT_THAT(Strings(seen.at("sources")), Contains(HasSubstr("reports_fixture.h:")));
  EXPECT_THAT(Strings(seen.at("totals")), IsSupersetOf({"parameter", "optimizer state"}));
  EXPECT_THAT(Strings(seen.at("savings")),
              IsSupersetOf({"nn::Sgd optimizer(net.Parameters());", "tally plan"}));
  EXPECT_EQ(seen.at("resident").get<int>(), 1);
  EXPECT_EQ(seen.at("times").get<size_t>(), profiler_.OperatorTimes().size());
  std::vector<std::string> names = Strings(seen.at("ascending"));
  EXPECT_TRUE(std::ranges::is_sorted(names));
  std::ranges::reverse(names);
  EXPECT_EQ(Strings(seen.at("descending")), names);
  EXPECT_THAT(Strings(seen.at("filtered")), ElementsAre("weight", "bias"));
}

TEST_F(ViewersTest, ChromiumMergesLayersAndLooksIntoACapturedStep) {
  SKIP_WITHOUT("chromium");
  nn::Sequential net("net");
  for (int i = 0; i < 4; ++i) net.Add(nn::Dense(64, {.activation = nn::Act::kTanh}));
  net.Add(nn::Dense(512));
  net.Initialize(cpu_);
  nn::Sgd optimizer(net.Parameters());
  const auto step = Capture(
      [&](const NDArray& x, const NDArray& y) { return TrainStep(net, optimizer, x, y).Detach(); });
  const NDArray x = RandomNormal(cpu_, {256, 64});
  const NDArray y = RandomInt(cpu_, {256}, 0, 3);
  step(x, y);
  profiler_.Start();
  step(x, y);
  internal::Profile profile = internal::TakeProfile(profiler_);
  profile.batch =
      internal::Profile::Batch{.size = 256, .fixed_bytes = 1 << 10, .growing_bytes = 1 << 20};
  const Json seen = Browse(PageOf(profile), R"js(
      const seen = {phases: texts("svg text.phase"), batch: texts("#batch .branch, #batch p"),
                    buffers: texts(".buffer .line"), bars: all(".buffer .life").length,
                    merged: texts("#rows td:first-child"), closed: texts("#tree summary > :first-child")};
      click("#tree summary > :first-child", "dense0…dense2×3");
      seen.opened = texts("#tree summary > :first-child");
      all("#merge")[0].click();
      seen.apart = texts("#rows td:first-child");
      const box = all("svg text.phase").at(-1).getBoundingClientRect();
      for (const kind of ["pointerdown", "pointerup"]) {
        all("#timeline svg")[0].dispatchEvent(new PointerEvent(kind, {clientX: box.x + box.width / 2}));
      }
      seen.when = texts(".when")[0];
      seen.at_update = texts("#rows td:nth-child(3)");
      all("#to-peak")[0].click();
      seen.back = texts(".when")[0];
      return seen;)js");
  EXPECT_THAT(Strings(seen.at("phases")),
              ElementsAre("forward", "backward", ::testing::StartsWith("u")));
  EXPECT_THAT(Strings(seen.at("batch")),
              ElementsAre(HasSubstr("Fixed1.00 KiB"), HasSubstr("2561.00 MiB"),
                          HasSubstr("4.00 KiB for each")));
  EXPECT_THAT(Strings(seen.at("buffers")),
              Contains(::testing::ContainsRegex(
                  "dense0…dense3.*×4 float32 .256, 64. saved for the backward pass of "
                  "net:dense1…dense4.*from forward to backward")));
  EXPECT_GT(seen.at("bars").get<size_t>(), seen.at("buffers").size());
  EXPECT_THAT(Strings(seen.at("merged")), Contains("net:dense0…dense3"));
  EXPECT_THAT(Strings(seen.at("closed")), Not(Contains("dense2")));
  EXPECT_THAT(Strings(seen.at("opened")), Contains("dense2"));
  EXPECT_THAT(Strings(seen.at("apart")), Contains("net:dense2"));
  EXPECT_THAT(seen.at("when").get<std::string>(), HasSubstr("in the update"));
  EXPECT_THAT(Strings(seen.at("at_update")), IsSupersetOf({"parameter", "workspace"}));
  EXPECT_THAT(Strings(seen.at("at_update")), Not(Contains("activation gradient")));
  EXPECT_EQ(seen.at("back").get<std::string>(), "at the peak");
}

TEST_F(ViewersTest, ChromiumShowsNamesAsText) {
  SKIP_WITHOUT("chromium");
  RecordAwkwardNames();
  internal::Profile profile = internal::TakeProfile(profiler_);
  const std::string markup = "<img class=injected></script>";
  profile.note = markup;
  profile.savings = {{markup, 1, markup, markup}};
  for (internal::Profile::Row& owner : profile.devices[0].owners) owner.saved_for = markup;
  const Json seen = Browse(PageOf(profile), R"js(
      return {given: texts("#notice, .saving b:first-child, .saving code"),
              injected: all(".injected").length, blocks: texts("#tree summary > :first-child"),
              rows: texts("#rows td:nth-child(2)"), times: texts("#times td:first-child")};)js");
  EXPECT_EQ(seen.at("injected").get<int>(), 0);
  EXPECT_THAT(Strings(seen.at("given")), ElementsAre(markup, markup, markup));
  for (const auto& [name, text] : AwkwardNames()) {
    EXPECT_THAT(Strings(seen.at("blocks")), Contains(text));
    EXPECT_THAT(Strings(seen.at("rows")), Contains(text));
    EXPECT_THAT(Strings(seen.at("times")), Contains(Message(text, ":", text)));
  }
}

TEST_F(ViewersTest, ChromiumFindsOneSpikeAmongMillionsOfEvents) {
  SKIP_WITHOUT("chromium");
  History history;
  history.Start();
  AddSawtooth(history, History::kMaxEvents - kSawtoothOwners + 2);
  const std::string page = PageOf(CopyOf(history));
  EXPECT_LT(page.size(), 1 << 20);
  EXPECT_THAT(Strings(Browse(page, R"(return texts("#notice:not([hidden]), svg text.peak");)")),
              ElementsAre(HasSubstr("2 events were dropped"), "peak 1.00 MiB"));
}

TEST_F(ViewersTest, PprofShowsBlocksAsFrames) {
  SKIP_WITHOUT("go");
  RecordTraining();
  size_t in_net = 0;
  for (const Allocation& row : AtPeak())
    in_net += row.scope.starts_with("mlp") ? row.actual_bytes : 0;
  const std::string top = Pprof("-top -nodefraction=0");
  EXPECT_THAT(top, HasSubstr(Message("100% of ", cpu_.memory().peak_bytes, "B total")));
  EXPECT_THAT(top, ::testing::ContainsRegex(Message(" ", in_net, "B +[0-9.]+% +mlp\n")));
  EXPECT_THAT(Pprof("-traces"),
              ::testing::ContainsRegex("mlp:dense0:weight\n +mlp:dense0\n +mlp\n"));
}

TEST_F(ViewersTest, PprofShowsNamesAsText) {
  SKIP_WITHOUT("go");
  RecordAwkwardNames();
  const std::string traces = Pprof("-traces");
  for (const auto& [name, text] : AwkwardNames()) {
    EXPECT_THAT(traces, HasSubstr(Message(text, ":", text, "\n")));
  }
}

}  // namespace
}  // namespace tally::testing
