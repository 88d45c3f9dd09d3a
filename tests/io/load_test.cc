#include "tally/io/load.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "tests/io/idx_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::string_literals;

std::string Noise(size_t count) {
  std::mt19937 generator(1);
  std::string bytes(count, '\0');
  for (char& byte : bytes) byte = static_cast<char>(generator());
  return bytes;
}

std::string BytesOf(const NDArray& array) {
  const std::vector<uint8_t> values = array.ToVector<uint8_t>();
  return {values.begin(), values.end()};
}

class LoadTest : public testing::RuntimeTest {
 protected:
  NDArray Load(std::string_view content) {
    return io::Load(cpu_, folder_.Write("data", content)).at("0");
  }

  // The cause that is given for refusing `path`, which must be named and must cost no memory.
  std::string RefusalAt(const std::filesystem::path& path) {
    const MemoryStats before = cpu_.memory();
    try {
      io::Load(cpu_, path);
    } catch (const IoError& error) {
      EXPECT_THAT(error.what(), HasSubstr(path.string()));
      EXPECT_EQ(cpu_.memory(), before);
      return error.what();
    }
    return "it was loaded";
  }

  std::string Refusal(std::string_view content) {
    return RefusalAt(folder_.Write("data", content));
  }

  const std::string sound_ = Idx(kIdxBytes, {2, 3}, "abcdef");
  ScratchFolder folder_;
};

TEST_F(LoadTest, TellsGzipByContent) {
  for (const auto& path : {folder_.Write("a.gz", sound_), folder_.Write("b.idx", Gzip(sound_))}) {
    const auto arrays = io::Load(cpu_, path);
    ASSERT_EQ(arrays.size(), 1);
    EXPECT_EQ(arrays.at("0").shape(), Shape({2, 3}));
    EXPECT_EQ(BytesOf(arrays.at("0")), "abcdef");
  }
}

TEST_F(LoadTest, ReadsEveryElementType) {
  const auto expect = [&](char type, const std::string& values, DType dtype, double a, double b) {
    const NDArray array = Load(Idx(type, {2}, values));
    EXPECT_EQ(array.dtype(), dtype);
    EXPECT_THAT(array.ToVector<double>(), ElementsAre(a, b));
  };
  expect(0x08, "\xff\x01", DType::kUInt8, 255, 1);
  expect(0x09, "\x80\x7f", DType::kInt32, -128, 127);
  expect(0x0B, "\xff\xfe\x01\x02", DType::kInt32, -2, 258);
  expect(0x0C, "\xff\xff\xff\xfd\x01\x02\x03\x04", DType::kInt32, -3, 0x01020304);
  expect(0x0D, "\x3f\xc0\0\0\xc1\x20\0\0"s, DType::kFloat32, 1.5, -10);
  expect(0x0E, "\x3f\xf8\0\0\0\0\0\0\xc0\x24\0\0\0\0\0\0"s, DType::kFloat64, 1.5, -10);
}

TEST_F(LoadTest, ReadsScalarsAndEmptyArrays) {
  EXPECT_EQ(Load(Idx(kIdxBytes, {}, "\x07")).Item<int32_t>(), 7);
  EXPECT_EQ(Load(Gzip(Idx(0x0B, {0, 28}, ""))).shape(), Shape({0, 28}));
}

TEST_F(LoadTest, ReadsGzipOfManyBlocksAndMembers) {
  const std::string values = Noise(300'000);
  const std::string content = Idx(kIdxBytes, {300'000}, values);
  EXPECT_EQ(BytesOf(Load(Gzip(content))), values);
  EXPECT_EQ(BytesOf(Load(Gzip(content.substr(0, 5)) + Gzip(content.substr(5)) + Gzip(""))), values);
}

TEST_F(LoadTest, AcceptsDeflatesBestCompression) {
  constexpr uint32_t kCount = 8'000'000;
  const std::string packed = Gzip(Idx(kIdxBytes, {kCount}, std::string(kCount, '\0')));
  ASSERT_GT(kCount / packed.size(), 1000);
  EXPECT_EQ(Load(packed).shape(), Shape({kCount}));
}

TEST_F(LoadTest, BooksTheArrayAsDataUnderTheFileAndTheCallersLine) {
  const auto path = folder_.Write("images.idx", sound_);
  const std::string source = "load_test.cc:" + std::to_string(__LINE__ + 1);
  const auto unnamed = io::Load(cpu_, path);
  const auto named = io::Load(cpu_, path, "pictures");

  const std::vector<Allocation> rows = Live();
  ASSERT_EQ(rows.size(), 2);
  EXPECT_EQ(rows[0].name, "images.idx");
  EXPECT_EQ(rows[0].role, Role::kData);
  EXPECT_EQ(rows[0].source, source);
  EXPECT_EQ(rows[1].name, "pictures");
}

TEST_F(LoadTest, NamesAPathThatIsNoFile) {
  EXPECT_THAT(RefusalAt(folder_.path() / "missing"), HasSubstr("No such file"));
  EXPECT_THAT(RefusalAt(folder_.path()), HasSubstr("it is a directory"));
  const auto pipe = folder_.path() / "pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), S_IRWXU), 0);
  EXPECT_THAT(RefusalAt(pipe), HasSubstr("not a regular file"));
}

TEST_F(LoadTest, NamesAFileThatItMayNotRead) {
  const auto path = folder_.Write("private", sound_);
  permissions(path, std::filesystem::perms::none);
  if (access(path.c_str(), R_OK) == 0) GTEST_SKIP() << "this user may read any file";
  EXPECT_THAT(RefusalAt(path), HasSubstr("Permission denied"));
}

TEST_F(LoadTest, RefusesEveryTruncation) {
  EXPECT_THAT(Refusal(""), HasSubstr("it is empty"));
  for (const std::string& whole : {sound_, Gzip(sound_)}) {
    for (size_t size = 1; size < whole.size(); ++size) {
      EXPECT_THAT(Refusal(whole.substr(0, size)), HasSubstr("truncated")) << size;
    }
  }
  for (size_t size = 0; size < sound_.size(); ++size) {
    EXPECT_THAT(Refusal(Gzip(sound_.substr(0, size))), HasSubstr("truncated")) << size;
  }
}

TEST_F(LoadTest, RefusesAnyFlippedBitInGzipsTrailer) {
  const std::string packed = Gzip(sound_);
  for (size_t bit = 0; bit < 64; ++bit) {
    std::string damaged = packed;
    damaged[packed.size() - 1 - bit / 8] ^= static_cast<char>(1 << bit % 8);
    EXPECT_THAT(Refusal(damaged), HasSubstr("damaged")) << bit;
  }
}

TEST_F(LoadTest, RefusesAnythingAfterTheValues) {
  for (const std::string& content :
       {sound_ + "x", Gzip(sound_ + "x"), Gzip(sound_) + "x", Gzip(sound_) + Gzip("x")}) {
    EXPECT_THAT(Refusal(content), HasSubstr("goes on past"));
  }
}

TEST_F(LoadTest, RefusesOtherFormats) {
  for (const std::string& content : {"x"s, "<html>Not found</html>"s, Gzip("a,b\n1,2\n")}) {
    EXPECT_THAT(Refusal(content), HasSubstr("not safetensors, .npy, .npz, MXNet .params or IDX"));
  }
  for (const std::string& content : {std::string(64, '\0'), Idx(0x0A, {1}, "x")}) {
    EXPECT_THAT(Refusal(content), HasSubstr("not an IDX file"));
  }
}

TEST_F(LoadTest, RefusesSizesThatTheFileCannotHold) {
  const std::string terabyte = Idx(kIdxBytes, {1 << 20, 1 << 20}, "x");
  EXPECT_THAT(Refusal(terabyte), HasSubstr("[1048576, 1048576] values, but only 1 remain"));
  EXPECT_THAT(Refusal(Gzip(terabyte)), HasSubstr("of gzip cannot hold"));
  EXPECT_THAT(Refusal(Idx(0x0E, {1U << 31, 1U << 31, 4}, "")), HasSubstr("more than 2^56"));
  EXPECT_THAT(Refusal(Idx(kIdxBytes, std::vector<uint32_t>(9, 1), "x")), HasSubstr("9 axes"));
}

TEST_F(LoadTest, TakesMemoryOnlyForGzipDataThatArrives) {
  const auto peak_kib = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const std::string content = Gzip(Idx(kIdxBytes, {1'000'000'000}, Noise(1'000'000)));
  const auto before = peak_kib();
  EXPECT_THAT(Refusal(content), HasSubstr("only 1000000 remain"));
  EXPECT_LT(peak_kib() - before, 100'000);
}

}  // namespace
}  // namespace tally
