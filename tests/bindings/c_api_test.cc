#include "tally/c_api.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <cstdlib>
#include <iostream>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "tests/bindings/c_api_fixture.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(CApi, ArraysKeepTheirTypeShapeAndValues) {
  const std::array<int64_t, 2> shape = {1, 3};
  const auto round_trip = [&]<typename T>(TallyDType dtype, std::array<T, 3> values) {
    const TallyArray x =
        Make(TallyArrayCreate, runtime_, "", dtype, values.data(), 3, shape.data(), 2);
    TallyArrayInfo info;
    EXPECT_OK(TallyArrayDescribe(x, &info));
    EXPECT_EQ(info.dtype, dtype);
    EXPECT_THAT(std::vector(info.shape, info.shape + info.rank), ElementsAre(1, 3));
    std::array<T, 3> read{};
    EXPECT_OK(TallyArrayRead(x, dtype, read.data(), 3));
    return read;
  };
  EXPECT_THAT(round_trip(kTallyFloat64, std::array{0.1, 2.0, -3.0}), ElementsAre(0.1, 2, -3));
  EXPECT_THAT(round_trip(kTallyInt32, std::array{-1, 2, 3}), ElementsAre(-1, 2, 3));
  EXPECT_THAT(round_trip(kTallyInt64, std::array<int64_t, 3>{INT64_MAX}), Contains(INT64_MAX));
  EXPECT_THAT(round_trip(kTallyUInt8, std::array<uint8_t, 3>{0, 1, 7}), ElementsAre(0, 1, 7));
  EXPECT_THAT(round_trip(kTallyBool, std::array<uint8_t, 3>{0, 1, 7}), ElementsAre(0, 1, 1));
  EXPECT_THAT(Read(Array({})), ElementsAre());
}

TEST_F(CApi, EachCodeSelectsItsOperator) {
  const TallyArray a = Array({-2, 6});
  const TallyArray b = Array({4, 2});
  const auto near = [](float first, float second) {
    return ElementsAre(::testing::FloatNear(first, 1e-4), ::testing::FloatNear(second, 1e-4));
  };
  EXPECT_EQ(Read(Make(TallyUnary, kTallyRelu, a)), (Floats{0, 6}));
  EXPECT_THAT(Read(Make(TallyUnary, kTallyTanh, a)), near(-0.9640, 1));
  EXPECT_THAT(Read(Make(TallyUnary, kTallySigmoid, a)), near(0.1192, 0.9975));
  EXPECT_EQ(Read(Make(TallyUnary, kTallySum, a)), Floats{4});
  EXPECT_EQ(Read(Make(TallyUnary, kTallyMean, a)), Floats{2});
  EXPECT_EQ(Read(Make(TallyBinary, kTallyAdd, a, b)), (Floats{2, 8}));
  EXPECT_EQ(Read(Make(TallyBinary, kTallySubtract, a, b)), (Floats{-6, 4}));
  EXPECT_EQ(Read(Make(TallyBinary, kTallyMultiply, a, b)), (Floats{-8, 12}));
  EXPECT_EQ(Read(Make(TallyBinary, kTallyDivide, a, b)), (Floats{-0.5, 3}));
  EXPECT_EQ(Read(Make(TallyBinary, kTallyMatMul, a, b)), Floats{4});
  EXPECT_EQ(Read(Make(TallyBinary, kTallyMeanSquaredError, a, b)), Floats{26});
  EXPECT_EQ(Read(Make(TallyBinaryWithNumber, kTallyDivide, a, 4)), (Floats{-0.5, 1.5}));
  EXPECT_EQ(Read(a), (Floats{-2, 6}));  // No result has taken its memory.
}

TEST_F(CApi, RecordsOnlyOnRequest) {
  const TallyArray x = Array({1, 2});
  EXPECT_OK(TallyAttachGrad(x));
  EXPECT_EQ(TallyBackward(Make(TallyUnary, kTallySum, x)), kTallyInvalidArgument);

  EXPECT_FALSE(TallySetRecording(true));
  const TallyArray square = Make(TallyBinary, kTallyMultiply, x, x);
  const TallyArray constant = Make(TallyUnary, kTallyDetach, square);
  const TallyArray both = Make(TallyBinary, kTallyAdd, square, constant);
  EXPECT_TRUE(TallySetRecording(false));
  EXPECT_OK(TallyRelease(square));
  EXPECT_OK(TallyBackward(both));
  EXPECT_EQ(Read(Make(TallyGrad, x)), (Floats{2, 4}));
}

TEST_F(CApi, SgdFollowsItsLearningRate) {
  const TallyNet net = Mlp();
  const TallyOptimizer sgd = Make(TallySgdCreate, net, 0.05, 0.5);
  const TallyArray x = Array({-1, 1}, {2, 1});
  const auto step = [&] {
    TallySetRecording(true);
    const auto loss = Make(TallyBinary, kTallyMeanSquaredError, Make(TallyNetForward, net, x), x);
    EXPECT_OK(TallyBackward(loss));
    EXPECT_OK(TallyOptimizerStep(sgd));
    return Read(loss).at(0);
  };
  const float first = step();
  for (int i = 0; i < 5; ++i) step();
  EXPECT_OK(TallyOptimizerSetLearningRate(sgd, 0));
  const float last = step();
  EXPECT_LT(last, first / 10);
  EXPECT_EQ(step(), last);
}

TEST_F(CApi, DropoutIsActiveOnlyWhileRecording) {
  const TallyNet net = Mlp(0.5);
  const TallyArray x = Array({1}, {1, 1});
  const Floats inferred = Read(Make(TallyNetForward, net, x));
  EXPECT_EQ(Read(Make(TallyNetForward, net, x)), inferred);
  TallySetRecording(true);
  EXPECT_NE(Read(Make(TallyNetForward, net, x)), inferred);
}

TEST_F(CApi, FilesHoldArraysAndWeights) {
  const ScratchFolder folder;
  const std::string path = folder.path() / "größe.safetensors";
  const std::array keys = {"b", "ä", "b"};
  const std::array arrays = {Array({1, 2}), Array({3}), Array({4})};
  EXPECT_OK(TallySaveArrays(path.c_str(), keys.data(), arrays.data(), 2));
  EXPECT_FAILS(TallySaveArrays(path.c_str(), keys.data(), arrays.data(), 3), kTallyInvalidArgument,
               "two arrays have the key 'b'");
  std::map<std::string, Floats> loaded;
  const auto keep = [](const char* key, TallyArray array, void* into) {
    (*static_cast<decltype(loaded)*>(into))[key] = Read(array);
  };
  EXPECT_OK(TallyLoadArrays(runtime_, path.c_str(), keep, &loaded));
  EXPECT_EQ(loaded, (decltype(loaded){{"b", {1, 2}}, {"ä", {3}}}));

  const TallyNet net = Mlp();
  const TallyNet other = Mlp();
  const TallyArray x = Array({1}, {1, 1});
  const Floats expected = Read(Make(TallyNetForward, net, x));
  EXPECT_NE(Read(Make(TallyNetForward, other, x)), expected);
  EXPECT_FAILS(TallyNetLoad(other, path.c_str()), kTallyIoError, "0.weight");
  EXPECT_OK(TallyNetSave(net, path.c_str()));
  EXPECT_OK(TallyNetLoad(other, path.c_str()));
  EXPECT_EQ(Read(Make(TallyNetForward, other, x)), expected);
}

TEST_F(CApi, AKeyThatCCannotSpellIsRefused) {
  const ScratchFolder folder;
  const std::string header = R"({"a\u0000b":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}})";
  const std::string size = static_cast<char>(header.size()) + std::string(7, '\0');
  const std::string path = folder.Write("odd.safetensors", size + header + "v");
  const auto ignore = [](const char* /*key*/, TallyArray /*array*/, void* /*context*/) {};
  EXPECT_FAILS(TallyLoadArrays(runtime_, path.c_str(), ignore, nullptr), kTallyIoError,
               "zero byte");
  EXPECT_EQ(Stats().live_bytes, 0);
}

TEST_F(CApi, TheProfileNamesTheCallersLines) {
  const TallyArray x = Array({1, 2}, {1, 2});
  EXPECT_OK(TallySetSource(std::string("src/train.lua").c_str(), 7));
  const TallyNet net = Mlp();
  EXPECT_OK(TallySetSource("infer.lua", 8));
  EXPECT_OK(TallyRelease(Make(TallyNetForward, net, x)));

  EXPECT_EQ(Rows().front(), "|x|data||8/64");
  EXPECT_THAT(Rows(), Contains("mlp:dense0|weight|parameter|train.lua:7|128/128"));
  const std::string result = "mlp:dense1|dense|activation|infer.lua:8|4/64";
  EXPECT_THAT(Rows(/*at_peak=*/true), Contains(result));
  EXPECT_THAT(Rows(), ::testing::Not(Contains(result)));
  EXPECT_GT(Stats().peak_bytes, Stats().live_bytes);

  std::string table;
  const auto keep = [](const char* text, void* into) { *static_cast<std::string*>(into) = text; };
  EXPECT_OK(TallyProfileTable(runtime_, keep, &table));
  EXPECT_THAT(table, HasSubstr("dense1"));
}

// In a process of its own, since the names are never forgotten.
TEST_F(CApi, MadeUpFileNamesTakeBoundedMemory) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto fill_and_report = [&] {
    for (int i = 0; i < 5000; ++i) TallySetSource(std::to_string(i).c_str(), 1);
    Array({1});
    TallySetSource("17", 2);
    Array({1});
    for (const std::string& row : Rows()) std::cerr << row;
    std::_Exit(0);
  };
  EXPECT_EXIT(fill_and_report(), ::testing::ExitedWithCode(0), "unlisted.:1.*17:2");
}

TEST_F(CApi, BadHandlesAreExplained) {
  const TallyArray x = Array({1});
  EXPECT_OK(TallyRelease(x));
  const TallyArray next = Array({2});
  EXPECT_FAILS(TallyRelease(x), kTallyInvalidHandle, "this array has been released");
  EXPECT_FAILS(TallyRetain(x, &result_), kTallyInvalidHandle, "released");
  EXPECT_FAILS(TallyBinary(kTallyAdd, next, x, &result_), kTallyInvalidHandle, "released");
  EXPECT_FAILS(TallyBackward(runtime_), kTallyInvalidHandle, "this runtime is no array");
  for (const TallyHandle made_up : {TallyHandle{0}, TallyHandle{1}, next + 1, ~TallyHandle{0}}) {
    EXPECT_FAILS(TallyRelease(made_up), kTallyInvalidHandle, "is not a handle");
    EXPECT_FAILS(TallyRetain(made_up, &result_), kTallyInvalidHandle, "is not a handle");
  }
  EXPECT_EQ(result_, 0);
  EXPECT_EQ(Read(next), Floats{2});
}

TEST_F(CApi, NullPointersAreRefused) {
  const TallyArray x = Array({1});
  const TallyNet net = Mlp();
  const int64_t one = 1;
  const char* key = "x";
  const auto keep = [](const char* /*key*/, TallyArray /*array*/, void* /*context*/) {};
  const size_t live = Stats().live_bytes;
  for (const TallyStatus status : {
           TallyRetain(x, nullptr),
           TallyRuntimeCreate(nullptr, nullptr),
           TallyArrayCreate(runtime_, nullptr, kTallyInt64, &one, 1, &one, 1, &result_),
           TallyArrayCreate(runtime_, "", kTallyInt64, nullptr, 1, &one, 1, &result_),
           TallyArrayCreate(runtime_, "", kTallyInt64, &one, 1, nullptr, 1, &result_),
           TallyArrayDescribe(x, nullptr),
           TallyArrayRead(x, kTallyFloat32, nullptr, 1),
           TallyUnary(kTallyRelu, x, nullptr),
           TallyNetCreate(nullptr, &result_),
           TallyNetSave(net, nullptr),
           TallyNetLoad(net, nullptr),
           TallySaveArrays(nullptr, &key, &x, 1),
           TallySaveArrays("unwritten", nullptr, &x, 1),
           TallySaveArrays("unwritten", &key, nullptr, 1),
           TallyLoadArrays(runtime_, nullptr, keep, nullptr),
           TallyLoadArrays(runtime_, "unread", nullptr, nullptr),
           TallySetSource(nullptr, 1),
           TallyProfileStats(runtime_, nullptr),
           TallyProfileRows(runtime_, false, nullptr, nullptr),
           TallyProfileTable(runtime_, nullptr, nullptr),
       }) {
    EXPECT_EQ(status, kTallyInvalidArgument);
  }
  EXPECT_STREQ(TallyLastError(), "the argument 'receive' is null");
  EXPECT_EQ(Stats().live_bytes, live);
}

TEST_F(CApi, AStructOfAnUnknownSizeIsRefused) {
  const TallyRuntimeOptions unset{.threads = 1};
  EXPECT_FAILS(TallyRuntimeCreate(&unset, &result_), kTallyInvalidArgument,
               "options->struct_size is 0");
  Array({1});
  TallyMemoryStats shorter{.struct_size = 16};
  EXPECT_FAILS(TallyProfileStats(runtime_, &shorter), kTallyInvalidArgument,
               "result->struct_size is 16");
  EXPECT_EQ(shorter.peak_bytes, 0);
}

TEST_F(CApi, EachKindOfErrorHasItsCode) {
  const TallyArray x = Array({1, 2}, {1, 2});
  const std::array<int64_t, 9> nines = {9, 9, 9, 9, 9, 9, 9, 9, 9};
  float value = 0;
  EXPECT_FAILS(TallyBinary(kTallyMatMul, x, x, &result_), kTallyInvalidArgument, "[1, 2]");
  EXPECT_FAILS(TallyUnary(99, x, &result_), kTallyInvalidArgument, "99 is not a TallyUnaryOp");
  EXPECT_FAILS(TallyBinaryWithNumber(kTallyMatMul, x, 1, &result_), kTallyInvalidArgument,
               "4 is not");
  EXPECT_FAILS(TallyNetAddDense(Mlp(), 1, -1), kTallyInvalidArgument, "not a TallyActivation");
  EXPECT_FAILS(TallyArrayRead(x, kTallyFloat32, &value, 1), kTallyInvalidArgument, "[1, 2]");
  EXPECT_FAILS(TallyArrayRead(x, 6, &value, 2), kTallyInvalidArgument, "6 is not a TallyDType");
  EXPECT_FAILS(TallyArrayCreate(runtime_, "", kTallyFloat32, &value, 1, nines.data(), 1, &result_),
               kTallyInvalidArgument, "holds 9");
  EXPECT_EQ(TallyArrayCreate(runtime_, "", kTallyFloat32, &value, 1, nines.data(), 9, &result_),
            kTallyInvalidArgument);
  EXPECT_FAILS(TallyNetLoad(Mlp(), "no-such-file"), kTallyIoError, "no-such-file");

  const TallyRuntimeOptions far_gpu{
      .struct_size = sizeof(far_gpu), .use_gpu = true, .gpu_index = 999};
  EXPECT_NE(TallyRuntimeCreate(&far_gpu, &result_), kTallyOk);
  EXPECT_THAT(TallyLastError(), HasSubstr("there is no gpu999"));
  const auto throws = [](const char* /*text*/, void* /*context*/) { throw 1; };
  EXPECT_FAILS(TallyProfileTable(runtime_, throws, nullptr), kTallyError, "threw");

  const TallyArray label =
      Make(TallyArrayCreate, runtime_, "", kTallyInt64, nines.data(), 1, std::array{1L}.data(), 1);
  const TallyArray loss = Make(TallyBinary, kTallyCrossEntropy, x, label);
  EXPECT_FAILS(TallyArrayRead(loss, kTallyFloat32, &value, 1), kTallyInvalidArgument, "9");
}

TEST_F(CApi, EachThreadHasItsOwnMessageWhichEndsAtAWholeCharacter) {
  std::string name = "abc";
  while (name.size() < 5000) name += "€";
  EXPECT_EQ(TallyArrayRead(Array({1}, {}, name.c_str() + 1), kTallyFloat32, nullptr, 0),
            kTallyInvalidArgument);
  std::thread([] { EXPECT_FAILS(TallyScopeExit(), kTallyInvalidArgument, "in no scope"); }).join();
  EXPECT_THAT(TallyLastError(), ::testing::EndsWith("€"));
}

}  // namespace
}  // namespace tally
