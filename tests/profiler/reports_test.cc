#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <functional>
#include <map>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "nlohmann/json.hpp"
#include "tally/base/message.h"
#include "tally/profiler/history.h"
#include "tally/profiler/outside_pool.h"
#include "tally/profiler/report/formats.h"
#include "tests/profiler/reports_fixture.h"

namespace tally::testing {
namespace {

using internal::History;
using internal::Message;
using Json = nlohmann::json;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::IsSupersetOf;
using ::testing::Not;

void AddKernel(History& history, const std::string& name, int microseconds) {
  const internal::Label label{.scope = internal::SharedText(std::string("net")),
                              .name = internal::SharedText(name)};
  const auto begin = internal::Clock::now();
  history.Add({label, "dense", "cpu", {}, begin, begin + std::chrono::microseconds(microseconds)});
}

class ReportsTest : public ReportsFixture {
 protected:
  std::vector<Json> Events(const std::string& phases, const std::string& category = "") {
    profiler_.WriteTrace(file_);
    const Json trace = Json::parse(ContentsOf(file_));
    std::vector<Json> events;
    for (const Json& event : trace.at("traceEvents")) {
      if (phases.find(event.at("ph").get<std::string>()) != std::string::npos &&
          (category.empty() || event.at("cat") == category)) {
        events.push_back(event);
      }
    }
    return events;
  }

  std::vector<std::string> SliceNames(const std::string& category) {
    std::vector<std::string> names;
    for (const Json& event : Events("X", category)) names.push_back(event.at("name"));
    return names;
  }
};

TEST_F(ReportsTest, TraceHoldsOnlyWhatFollowedTheLatestStart) {
  const NDArray x = Vector({1, 2});
  EXPECT_THAT(Events("XC"), IsEmpty());
  profiler_.Stop();
  EXPECT_THAT(Events("XC"), IsEmpty());
  for (const std::string name : {"first", "second"}) {
    profiler_.Start();
    Tanh(x, "forgotten");
    profiler_.Start();
    EXPECT_THAT(SliceNames("operator"), IsEmpty());
    Tanh(x, name);
    EXPECT_THAT(SliceNames("operator"), ElementsAre(name));
    profiler_.Stop();
    Tanh(x, "late");
    profiler_.Stop();
    EXPECT_THAT(SliceNames("operator"), ElementsAre(name));
  }
}

TEST_F(ReportsTest, EachOperatorLiesInsideItsScopes) {
  RecordTraining();
  // By time alone, as a viewer nests them.
  std::map<int, std::vector<std::pair<std::string, int64_t>>> open;  // Paths and their ends.
  std::map<int, int64_t> latest;
  size_t deepest = 0;
  for (const Json& event : Events("X")) {
    const int track = event.at("tid");
    const int64_t begin = std::llround(1000 * event.at("ts").get<double>());
    const int64_t end = begin + std::llround(1000 * event.at("dur").get<double>());
    EXPECT_LE(std::exchange(latest[track], begin), begin);
    auto& scopes = open[track];
    while (!scopes.empty() && scopes.back().second <= begin) scopes.pop_back();
    const std::string path = scopes.empty() ? "" : scopes.back().first;
    EXPECT_TRUE(scopes.empty() || end <= scopes.back().second);
    if (event.at("cat") == "scope") {
      scopes.emplace_back(internal::JoinScope(path, event.at("name").get<std::string>()), end);
    } else {
      EXPECT_EQ(path, event.at("args").at("scope").get<std::string>());
    }
    deepest = std::max(deepest, scopes.size());
  }
  EXPECT_EQ(deepest, 2);
}

TEST_F(ReportsTest, CountersEndAtThePoolsFigures) {
  for (const Way way : {Way::kEager, Way::kCaptured}) {
    RecordTraining(way);  // Leaves a cache.
    nn::Sequential net = SmallMlp(cpu_);
    nn::Adam optimizer(net.Parameters());
    const NDArray x = RandomNormal(cpu_, {64, 8});
    const NDArray y = RandomInt(cpu_, {64}, 0, 3);
    const auto step = [&](const NDArray& batch) { return TrainStep(net, optimizer, batch, y); };
    std::function<NDArray(const NDArray&)> run = step;
    if (way == Way::kCaptured) run = Capture(step);
    profiler_.Start();
    for (int i = 0; i < 3; ++i) run(x);

    std::map<std::string, size_t> counters;
    for (const Json& event : Events("C")) counters[event.at("name")] = event.at("args").at("bytes");
    std::erase_if(counters, [](const auto& counter) { return counter.second == 0; });
    std::map<std::string, size_t> expected = {{"memory: reserved", cpu_.memory().reserved_bytes}};
    for (const Allocation& row : Live())
      expected[Message("memory: ", row.role)] += row.actual_bytes;
    EXPECT_EQ(counters, expected);
  }
}

TEST_F(ReportsTest, OperatorsKeepTheirFullNamesHoweverTheyRun) {
  const auto nodes = [&](Way way) {
    RecordTraining(way);
    std::multiset<std::string> paths;
    for (const Json& event : Events("X", "operator")) {
      paths.insert(internal::JoinScope(event.at("args").at("scope").get<std::string>(),
                                       event.at("name").get<std::string>()));
    }
    return paths;
  };
  const std::multiset<std::string> eager = nodes(Way::kEager);
  EXPECT_THAT(eager, IsSupersetOf({"mlp:dense0:dense", "mlp:dense1:dense_backward"}));
  EXPECT_EQ(nodes(Way::kHybridized), eager);
  EXPECT_EQ(nodes(Way::kCaptured), eager);
}

TEST_F(ReportsTest, TimesAddUpForEachNodeLongestFirst) {
  History history;
  history.Start();
  for (const int microseconds : {10, 60, 20}) AddKernel(history, "small", microseconds);
  AddKernel(history, "large", 2500);
  EXPECT_EQ(internal::FormatTimes(CopyOf(history)),
            "node               count     total       min       max      mean\n"
            "net:large (dense)      1   2.50 ms   2.50 ms   2.50 ms   2.50 ms\n"
            "net:small (dense)      3  90.00 us  10.00 us  60.00 us  30.00 us\n");
}

TEST_F(ReportsTest, AFullHistoryStopsGrowingAndEveryReportSaysSo) {
  History history;
  history.Start();
  AddSawtooth(history, History::kMaxEvents - kSawtoothOwners + 6);
  AddKernel(history, "late", 1);
  internal::Recording recording = CopyOf(history);
  EXPECT_EQ(recording.memory.size(), History::kMaxEvents - kSawtoothOwners);
  EXPECT_THAT(recording.sites, IsEmpty());

  recording.memory.resize(10);  // Writing them all takes seconds.
  const std::string notice = "the last 7 events were dropped";
  EXPECT_THAT(internal::FormatTimes(recording), HasSubstr(notice));
  EXPECT_THAT(PageOf(recording), HasSubstr(R"("dropped_events":7)"));
  std::stringstream text;
  internal::WriteTraceEvents(recording, text);
  const Json trace = Json::parse(text);
  EXPECT_EQ(trace.at("droppedEvents").get<int>(), 7);
  EXPECT_THAT(trace.at("traceEvents").back().at("name").get<std::string>(), HasSubstr(notice));

  history.Start();
  AddKernel(history, "again", 1);
  EXPECT_THAT(internal::FormatTimes(CopyOf(history)), Not(HasSubstr("dropped")));
}

TEST_F(ReportsTest, NamesStayTextInTheTraceAndTheTable) {
  RecordAwkwardNames();
  for (const auto& [name, text] : AwkwardNames()) {
    EXPECT_THAT(SliceNames("operator"), Contains(text));
    EXPECT_THAT(SliceNames("scope"), Contains(text));
    EXPECT_THAT(profiler_.TimeTable(), HasSubstr(Message(name, ":", name, " (tanh)")));
  }
}

TEST_F(ReportsTest, TheProcessTableShowsWhatNoPoolHolds) {
  using internal::OutsidePool;
  EXPECT_EQ(internal::FormatProcess({.reserved_bytes = 100, .peak_reserved_bytes = 200},
                                    {.graphs = 300, .resident = 400, .peak_resident = 500}),
            "host memory          now   peak\n"
            "pool               100 B  200 B\n"
            "convolution plans      -      -\n"
            "cached graphs      300 B      -\n"
            "process, resident  400 B  500 B\n");
  const NDArray x = Vector({1, 2});
  const std::string table = profiler_.Table(cpu_);
  const OutsidePool plans(OutsidePool::kConvolutionPlans, size_t{30} << 40);
  const OutsidePool graphs(OutsidePool::kGraphs, size_t{50} << 40);
  EXPECT_THAT(profiler_.ProcessTable(),
              ::testing::ContainsRegex("pool +64 B +64 B\n.*plans +30.0 TiB.*graphs +50.0 TiB"
                                       ".*resident +[0-9.]+ [MG]iB +[0-9.]+ [MG]iB\n"));
  EXPECT_EQ(profiler_.Table(cpu_), table);
}

TEST_F(ReportsTest, AnUnwritablePathThrows) {
  const std::filesystem::path path = folder_.path() / "missing" / "report";
  EXPECT_THROW_WITH(profiler_.WriteHtml(path), IoError, path.string());
  EXPECT_THROW_WITH(profiler_.WriteJson(path), IoError, path.string());
  EXPECT_THROW_WITH(profiler_.WriteTrace(path), IoError, path.string());
  EXPECT_THROW_WITH(profiler_.WritePprof(cpu_, path), IoError, path.string());
}

}  // namespace
}  // namespace tally::testing
