#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zip.h>

#include <cmath>
#include <limits>

#include "tally/io/formats/array_file.h"
#include "tests/io/array_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

class FormatsTest : public testing::RuntimeTest {
 protected:
  std::map<std::string, NDArray> Load(std::string_view content) {
    return io::Load(cpu_, folder_.Write("data", content));
  }

  void ExpectRefusal(std::string_view content, const std::string& cause) {
    EXPECT_THAT([&] { Load(content); },
                ::testing::ThrowsMessage<IoError>(::testing::AllOf(
                    HasSubstr((folder_.path() / "data").string()), HasSubstr(cause))));
  }

  std::string Npz(const std::string& member, int method, const char* name = "x.npy") {
    return ContentsOf(WriteZip(folder_.path() / "made.npz", {{name, member}}, method));
  }

  const std::string npy_ = Npy("'|u1'", "(3,)", "abc");
  ScratchFolder folder_;
};

TEST_F(FormatsTest, RoundTripsEveryTypeAndShape) {
  const NDArray matrix = Counting({2, 3});
  for (const NDArray& array :
       {matrix, Transpose(matrix), Counting({}), Counting({0, 3}),
        FromVector<double>(cpu_, {0.1}, {1}), FromVector<int32_t>(cpu_, {-7}, {1}),
        FromVector<int64_t>(cpu_, {-(1LL << 40)}, {1}), FromVector<uint8_t>(cpu_, {255}, {1}),
        FromVector<bool>(cpu_, {true, false}, {2})}) {
    for (const char* file : {"a.npy", "a.safetensors"}) {
      io::Save(folder_.path() / file, {{"0", array}});
      const NDArray back = io::Load(cpu_, folder_.path() / file).at("0");
      EXPECT_EQ(back.dtype(), array.dtype());
      EXPECT_EQ(back.shape(), array.shape());
      EXPECT_EQ(back.ToVector<double>(), array.ToVector<double>());
    }
  }
}

TEST_F(FormatsTest, KeepsKeysAndMetadataAndNamesRowsAfterKeys) {
  const auto path = folder_.path() / "a";
  const internal::HostArray array = internal::ToHost(Counting({2}));
  const internal::ArrayFile content{{{"a\"[[[[:", array}, {"é", array}}, {{"note", "\\\n"}}};
  internal::WriteSafetensors(path, content);
  EXPECT_EQ(internal::ReadArrayFile(path).metadata, content.metadata);
  const auto arrays = io::Load(cpu_, path);
  EXPECT_THAT(arrays, ElementsAre(Key("a\"[[[[:"), Key("é")));
  EXPECT_EQ(arrays.at("é").name(), "é");
  EXPECT_EQ(io::Load(cpu_, path, "old").at("é").name(), "old.é");
}

TEST_F(FormatsTest, ARefusedSaveKeepsTheOldFile) {
  const auto path = folder_.Write("a", "old");
  const NDArray x = Counting({2});
  EXPECT_THROW_WITH(io::Save(path, {{"__metadata__", x}}), InvalidArgument, "reserved");
  EXPECT_THROW_WITH(io::Save(path, {{"\xff", x}}), InvalidArgument, "not UTF-8");
  EXPECT_THROW_WITH(io::Save(folder_.path() / "a.npy", {}), InvalidArgument, "one array, not 0");
  EXPECT_EQ(ContentsOf(path), "old");
}

TEST_F(FormatsTest, WidensTypesThatTallyLacks) {
  const auto read = [&](const char* dtype, auto value) {
    const std::string header = "{" + Entry("x", dtype, "[]", 0, sizeof(value)) + "}";
    return Load(Safetensors(header, Packed(value))).at("x").template Item<double>();
  };
  EXPECT_EQ(read("F16", uint16_t{0xc100}), -2.5);
  EXPECT_EQ(read("F16", uint16_t{1}), std::ldexp(1.0, -24));
  EXPECT_EQ(read("F16", uint16_t{0x7c00}), std::numeric_limits<double>::infinity());
  EXPECT_TRUE(std::isnan(read("F16", uint16_t{0x7e00})));
  EXPECT_EQ(read("BF16", uint16_t{0xc020}), -2.5);
  EXPECT_EQ(read("I8", int8_t{-3}), -3);
  EXPECT_EQ(read("U16", uint16_t{65535}), 65535);
  EXPECT_EQ(read("U32", 4'000'000'000U), 4e9);
  EXPECT_EQ(read("U64", uint64_t{1} << 62), 0x1p62);
  EXPECT_THROW_WITH(read("U64", uint64_t{1} << 63), IoError, "too large for int64");
  EXPECT_THAT(
      internal::ReadArrayFile(folder_.Write("b", Npy("'|b1'", "(1,)", "\7"))).arrays.at("0").bytes,
      ElementsAre(1));
}

TEST_F(FormatsTest, RefusesEveryTruncation) {
  const std::string scalar = Packed(0xF993FACAU, 0, 0, 1, 0, 0, 2.5F);
  for (const std::string& whole : {npy_, Npz(npy_, ZIP_CM_STORE), Npz(npy_, ZIP_CM_DEFLATE),
                                   Safetensors("{" + Entry("x", "U8", "[3]", 0, 3) + "}", "abc"),
                                   Params(1, scalar + Packed(uint64_t{1}, uint64_t{1}, 'x'))}) {
    EXPECT_EQ(Load(whole).size(), 1);
    for (size_t size = 1; size < whole.size(); ++size) {
      ExpectRefusal(whole.substr(0, size), size < 9 ? "cannot read" : "truncated");
    }
  }
}

TEST_F(FormatsTest, RefusesUnsoundSafetensors) {
  const std::string a = "{" + Entry("a", "U8", "[2]", 0, 2);
  ExpectRefusal(Packed(uint64_t{100'000'001}, '{'), "the limit is 100000000");
  ExpectRefusal(Safetensors(R"({"a":{"b":)" + std::string(100'000, '[')), "nested");
  ExpectRefusal(Safetensors(R"({"a":{"shape":[)" + Repeated("1,", 100)), "a list of more than");
  ExpectRefusal(Safetensors(a + "}" + '\0', "ab"), "not valid JSON at byte 54");
  ExpectRefusal(Safetensors(R"({"a":{"shape":[],"shape":[]}})"), R"("a" has "shape" twice)");
  ExpectRefusal(Safetensors(R"({"__metadata__":{"a":"","a":""}})"), R"(has "a" twice)");
  ExpectRefusal(Safetensors(R"({"a":{"shape":{"b":1}}})"), "list of sizes as its shape");
  ExpectRefusal(Safetensors(a), "not valid JSON");
  ExpectRefusal(Safetensors(a + "}", "abc"), "goes on past");
  ExpectRefusal(Safetensors(a + "," + a.substr(1) + "}", "ab"), "twice");
  ExpectRefusal(Safetensors(a + "," + Entry("b", "U8", "[2]", 1, 3) + "}", "abc"), "an overlap");
  ExpectRefusal(Safetensors(a + "," + Entry("b", "U8", "[1]", 3, 4) + "}", "abcd"), "a gap");
  ExpectRefusal(Safetensors("{" + Entry("a", "F32", "[2]", 0, 2) + "}", "ab"), "needs 8 bytes");
  ExpectRefusal(Safetensors("{" + Entry("a", "U8", "[-1]", 0, 1) + "}", "a"), "list of sizes");
  ExpectRefusal(Safetensors("{" + Entry("a", "C64", "[0]", 0, 0) + "}"), "unsupported dtype C64");
  ExpectRefusal(Safetensors("{" + Entry("a", "U8", "[1000000000000]", 0, 1'000'000'000'000) + "}"),
                "truncated");
  ExpectRefusal(Safetensors(R"({"a":1})"), "no dtype");
  ExpectRefusal(Safetensors(R"({"__metadata__":{"a":1}})"), "not a string");
}

TEST_F(FormatsTest, PassesOverFieldsThatSafetensorsMayGain) {
  const std::string header = R"({"__metadata__":null,"a":{"b":{"shape":-1},"dtype":"U8",)"
                             R"("shape":[1],"c":[2,"3",null],"data_offsets":[0,1],"d":0.5}})";
  EXPECT_EQ(Load(Safetensors(header, "x")).at("a").shape(), Shape({1}));
}

TEST_F(FormatsTest, AnErrorThatQuotesTheFileStaysShortAndLegible) {
  ExpectRefusal(Safetensors(R"({"a\u0000\u001b\n":1})"), R"("a\x00\x1b\x0a" has no dtype)");
  ExpectRefusal(Safetensors("{\"" + Repeated("é", 100'000) + "\":1}"),
                '"' + Repeated("é", 249) + " ... " + Repeated("é", 243) + "\" has no dtype");
}

TEST_F(FormatsTest, RefusesUnsoundNumpyFiles) {
  ExpectRefusal(Npy("[('a', '<f4')]", "()", ""), "structured");
  ExpectRefusal(Npy("'<f4'", "(-1,)", ""), "size -1");
  ExpectRefusal(Npy("'<f4'", "((1,),)", ""), "expected a size");
  ExpectRefusal(Npy("'<f4'", "(1000000, 1000000)", ""), "truncated");
  ExpectRefusal(Npy("'<f4'", std::string(10'000, ' '), ""), "the limit is 10000");
  ExpectRefusal(npy_ + "d", "goes on past");
  ExpectRefusal(Npz("plain text", ZIP_CM_STORE), "in x.npy, it is not a .npy file");
  ExpectRefusal(Npz(Npy("'<f4'", "(1000000, 1000000)", ""), ZIP_CM_DEFLATE), "truncated");
  ExpectRefusal(Npz("pickle", ZIP_CM_STORE, "model/data.pkl"), "from torch.save");
  if (zip_compression_method_supported(ZIP_CM_BZIP2, /*compress=*/1) != 0) {
    ExpectRefusal(Npz(npy_, ZIP_CM_BZIP2), "neither stored nor deflated");
  }
  std::string damaged = Npz(npy_, ZIP_CM_STORE);
  damaged[damaged.find("abc")] = 'z';
  ExpectRefusal(damaged, "CRC");
}

TEST_F(FormatsTest, SkipsMxnetRecordsWithoutAnArray) {
  const auto arrays = Load(Params(2, Packed(0xF993FAC9U, 0, 0, 1, 1, 1, 0, 4, 42, uint64_t{0})));
  ASSERT_THAT(arrays, ElementsAre(Key("1")));
  EXPECT_EQ(arrays.at("1").Item<int32_t>(), 42);
}

TEST_F(FormatsTest, RefusesUnsoundMxnetParams) {
  ExpectRefusal(Params(uint64_t{1} << 62, ""), "the limit is 1000000");
  ExpectRefusal(Params(1, Packed(0xF993FAC9U, 1)), "sparse");
  ExpectRefusal(Params(1, Packed(2'000'000'000)), "2000000000 axes");
  ExpectRefusal(Params(1, Packed(1, 1, 1, 0, 8)), "unsupported dtype 8");
  ExpectRefusal(Params(1, Packed(0, uint64_t{2})), "2 names for 1 arrays");
  ExpectRefusal(Params(1, Packed(0, uint64_t{1}, ~uint64_t{0})), "truncated");
}

}  // namespace
}  // namespace tally
