#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zip.h>

#include <cmath>
#include <limits>

#include "tally/io/loading.h"
#include "tests/io/array_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;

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

TEST_F(FormatsTest, SavesBFloat16AndKeepsItIfAsked) {
  const auto path = folder_.path() / "a";
  Runtime dry({.dry_run = true});
  for (const Device& device : {cpu_, dry.cpu()}) {
    const NDArray narrow = Cast(FromVector<float>(device, {1, 2, -2.5}, {3}), DType::kBFloat16);
    io::Save(path, {{"narrow", narrow}, {"wide", Ones(device, {})}});
    EXPECT_EQ(io::Load(device, path, {}).at("narrow").dtype(), DType::kFloat32);
    const auto kept = io::LoadKeepingBFloat16(device, path, "old");
    EXPECT_EQ(kept.at("narrow").dtype(), DType::kBFloat16);
    EXPECT_EQ(kept.at("wide").dtype(), DType::kFloat32);
    EXPECT_THROW_WITH(io::Save(folder_.path() / "a.npy", {{"0", narrow}}), InvalidArgument,
                      "NumPy has no bfloat16");
  }
  EXPECT_THAT(ContentsOf(path), HasSubstr(R"([4,10],"dtype":"BF16","shape":[3])"));
  EXPECT_TRUE(
      ContentsOf(path).ends_with(Packed<uint16_t, uint16_t, uint16_t>(0x3f80, 0x4000, 0xc020)));
  for (const auto load : {&io::Load, &io::LoadKeepingBFloat16}) {
    EXPECT_THAT(testing::Values(load(cpu_, path, {}).at("narrow")), ElementsAre(1, 2, -2.5));
  }
}

TEST_F(FormatsTest, KeepsKeysAndMetadataAndNamesRowsAfterKeys) {
  const auto path = folder_.path() / "a";
  const NDArray array = Counting({2});
  const internal::Metadata metadata = {{"format", "pt"}, {"note", "\\\n"}};
  io::SaveWithMetadata(path, {{"a\"[[[[:", array}, {"é", array}}, metadata);
  EXPECT_EQ(io::LoadMetadata(path), metadata);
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

TEST_F(FormatsTest, SavesMetadataAndReadsItWithoutTheValues) {
  const auto path = folder_.path() / "a";
  const NDArray x = Counting({2});
  io::SaveWithMetadata(path, {{"x", x}}, {{"format", "np"}});
  EXPECT_THAT(io::LoadMetadata(path), ElementsAre(Pair("format", "np")));
  io::SaveWithMetadata(path, {{"x", x}}, {{"note", "é"}});
  resize_file(path, file_size(path) - 1);
  EXPECT_THAT(io::LoadMetadata(path), ElementsAre(Pair("format", "pt"), Pair("note", "é")));
  EXPECT_THROW_WITH(io::LoadMetadata(folder_.Write("b", npy_)), IoError, "neither safetensors nor");
  EXPECT_THROW_WITH(io::SaveWithMetadata(folder_.path() / "a.npy", {{"x", x}}, {{"note", ""}}),
                    InvalidArgument, "no metadata");
}

TEST_F(FormatsTest, WarnsOnceOfAnotherFormatsExtension) {
  const auto warning_for = [&](const char* name) {
    ::testing::internal::CaptureStderr();
    io::Save(folder_.path() / name, {{"x", Counting({2})}});
    return ::testing::internal::GetCapturedStderr();
  };
  EXPECT_THAT(warning_for("a.onnx"), HasSubstr("a.onnx is written as safetensors"));
  EXPECT_THAT(warning_for("a.PT"), HasSubstr("readers of .pt files"));
  for (const char* name : {"a.onnx", "b.onnx", "a.npy", "a.safetensors", "a.mine", "a"}) {
    EXPECT_EQ(warning_for(name), "") << name;
  }
}

TEST_F(FormatsTest, SavesThroughLinksToAFileThatIsNotThereYet) {
  const std::filesystem::path& root = folder_.path();
  const auto save = [&](const char* name) { io::Save(root / name, {{"x", Counting({2})}}); };
  create_directory(root / "disk");
  create_symlink("disk/second", root / "first");
  create_symlink("target", root / "disk/second");
  save("first");
  EXPECT_TRUE(is_symlink(root / "first") && is_symlink(root / "disk/second"));
  EXPECT_THAT(io::Load(cpu_, root / "disk/target"), ElementsAre(Key("x")));

  create_symlink("unmounted/target", root / "astray");
  create_symlink("loop", root / "loop");
  for (const char* name : {"astray", "loop"}) {
    EXPECT_THROW_WITH(save(name), IoError, "cannot write");
    EXPECT_TRUE(is_symlink(root / name));
  }
}

TEST_F(FormatsTest, ReadsShardsByTheirIndex) {
  // As in Hugging Face's cache, the index and a shard are links to another folder.
  const std::filesystem::path& root = folder_.path();
  create_directory(root / "blobs");
  io::Save(root / "one", {{"a", Vector({1})}, {"c", Vector({3})}});
  io::Save(root / "blobs/two", {{"b", Vector({2})}});
  folder_.Write("blobs/index", R"(
    {"metadata": {"total_size": 12, "by": "me", "more": {"x": 1}, "list": [1]},
     "other": [{"weight_map": 1}], "weight_map": {"a": "one", "b": "two", "c": "one"}})");
  for (const char* name : {"two", "index"}) create_symlink(root / "blobs" / name, root / name);
  const auto arrays = io::Load(cpu_, root / "index");
  ASSERT_THAT(arrays, ElementsAre(Key("a"), Key("b"), Key("c")));
  for (float value = 1; const auto& [key, array] : arrays) EXPECT_EQ(array.Item<float>(), value++);
  EXPECT_THAT(io::LoadMetadata(root / "index"),
              ElementsAre(Pair("by", "me"), Pair("total_size", "12")));
}

TEST_F(FormatsTest, RefusesAnUnsoundIndexOfShards) {
  const NDArray x = Counting({2});
  io::Save(folder_.path() / "one", {{"a", x}});
  io::Save(folder_.path() / "both", {{"a", x}, {"b", x}});
  const auto index = [](const std::string& items) { return R"({"weight_map":{)" + items + "}}"; };
  ExpectRefusal(index(R"("a":"one","b":"one")"), R"(puts "b" in one, which lacks it)");
  ExpectRefusal(index(R"("a":"both")"), R"(both has "b", which its weight_map lacks)");
  ExpectRefusal(index(R"("a":"one","b":"both")"),
                R"(both has "a", which its weight_map puts in one)");
  ExpectRefusal(index(R"("a":"one","a":"one")"), "twice");
  ExpectRefusal(index(R"("a":"gone")"), "gone: No such file");
  ExpectRefusal(index(R"("a":"data")"), "data: it is not safetensors");
  ExpectRefusal(index(R"("a":"..")"), "it is a directory");
  for (const std::string& name :
       std::vector<std::string>{"", "../one", "one\\u0000", folder_.path() / "one"}) {
    ExpectRefusal(index(R"("a":")" + name + '"'), "not the name of a file in its own folder");
  }
  for (const std::string& content :
       {index(R"("a":1)"), index(R"("a":{"b":"one"})"), index(R"("a":["one"])"),
        std::string(R"({"weight_map":["one"]})"), std::string(R"({"weight_map":"one"})")}) {
    ExpectRefusal(content, "must be an object that gives a file's name");
  }
  ExpectRefusal(R"({"model_type":"gpt2"})", "no index of shards");
  const std::string sound = index(R"("a":"one")");
  ExpectRefusal(sound + '\0', "not valid JSON");
  for (size_t size = 1; size < sound.size(); ++size)
    ExpectRefusal(sound.substr(0, size), "cut short");
}

TEST_F(FormatsTest, LeavesOutAnArchivesMembersOfText) {
  const std::string wide = Npy("'<U2'", "(20000,)", std::string(160'000, 'w'));
  const std::string narrow = Npy("'|S4'", "(2,)", "owl wren");
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const auto path = WriteZip(folder_.path() / "a",
                               {{"a.npy", wide}, {"b.npy", npy_}, {"c.npy", narrow}}, method);
    EXPECT_THAT(io::Load(cpu_, path), ElementsAre(Key("b")));
  }
  ExpectRefusal(narrow, "unsupported dtype '|S4'");
  ExpectRefusal(Npz(Npy("'|S4'", "(2,)", "owl"), ZIP_CM_STORE), "truncated");
  ExpectRefusal(Npz(Npy("'<U4000000000'", "(1000000000000,)", ""), ZIP_CM_STORE), "more text than");
  std::string damaged = Npz(narrow, ZIP_CM_STORE);
  damaged[damaged.find("wren")] = 'z';
  ExpectRefusal(damaged, "CRC");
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
  const auto odd_bool = folder_.Write("b", Npy("'|b1'", "(1,)", "\7"));
  EXPECT_EQ(internal::OpenArrayFile(odd_bool).arrays.at("0").ReadAll(), "\1");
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
