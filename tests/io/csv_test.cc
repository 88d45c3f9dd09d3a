#include "tally/io/csv.h"

#include <malloc.h>

#include <fstream>

#include "absl/base/config.h"
#include "tests/io/array_files.h"
#include "tests/io/idx_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally {
namespace {

using ::testing::ElementsAre;

class CsvTest : public testing::RuntimeTest {
 protected:
  io::Table Read(std::string_view content, const io::CsvOptions& options = {.label = "y"}) {
    return io::LoadCsv(cpu_, folder_.Write("t.csv", content), options);
  }

  ScratchFolder folder_;
};

TEST_F(CsvTest, EveryWayOfSavingGivesTheSameTable) {
  std::string little = "\xff\xfe";
  std::string big = "\xfe\xff";
  for (const char c : std::string("x\tc\ty\r\n1.5\t\xe9\tb\r\n-2000\td\ta")) {
    little += {c, 0};
    big += {0, c};
  }
  for (const std::string& content : std::vector<std::string>{
           "x,c,y\n1.5,é,b\n-2000,d,a\n", "\ufeffx;c;y\r\n1,5;é;b\r\n-2.000;d;a\r\n",
           "x,c, Y \r1.5,\xe9,b\r-2e3,d,a", "Sales, 2024\n\nx,c,y\n1.5,é,b\n,,\n-2000,d,a\n\n",
           "Title;;\nx;c;y;\n1,5;é;b;\n-2 000;d;a;", "\"x\",c,y\n1.5, \"é\" ,b\n\"-2,000\",d,a",
           ",x,c,y\n0,1.5,é,b\n1,-2000,d,a", "\"\",x,c,y\n\"1\",1.5,é,b\n\"2\",-2000,d,a",
           "Sales, y\nx,c,y\n1.5,é,b\n-2000,d,a", "x,c,y\n1.5,\ufeffé,b\n-2000,d,a\x1a",
           "sep=;\nx;c;y\n1,5;é;b\n-2000;d;a", little, big}) {
    SCOPED_TRACE(content);
    const io::Table table = Read(content);
    EXPECT_THAT(table.columns, ElementsAre("x", "c"));
    EXPECT_THAT(table.categories.at("c"), ElementsAre("d", "é"));
    EXPECT_THAT(table.classes, ElementsAre("a", "b"));
    EXPECT_THAT(testing::Values(table.features), ElementsAre(1.5, 1, -2000, 0));
    EXPECT_THAT(table.labels.ToVector<int64_t>(), ElementsAre(1, 0));
  }
}

TEST_F(CsvTest, QuotesHoldSeparatorsQuotesAndLineEnds) {
  const io::Table table = Read("c,y\n\"a,\"\"b\"\"\r\nc\",0.5");
  EXPECT_THAT(table.categories.at("c"), ElementsAre("a,\"b\"\nc"));
  EXPECT_THAT(testing::Values(table.labels), ElementsAre(0.5));
}

TEST_F(CsvTest, DoubtIsRefusedWithItsPlaceAndCause) {
  for (const auto& refusal : std::vector<std::pair<std::string, std::string>>{
           {"x;y\n1,234;a", "t.csv: line 2, column 1 (x): \"1,234\" is ambiguous"},
           {"x;y\n1,5;a\n2.5;b", "line 3, column 1 (x): \"2.5\" has another decimal mark"},
           {"x,y\n1,\"a\nb\"\n2,a\nten,b", "line 5, column 1 (x): \"ten\" is not a number"},
           {"x,y\n1,cat\n2,CAT.", "line 3, column 2 (y): \"CAT.\" may be another spelling"},
           {"x,y\n1,\u00c9a\n2,e\u0301\uff41", "another spelling"},
           {"x,y\n5%,a", "percent or currency"},
           {"x,y\n1e40,a", "too large"},
           {"x,y\n1,a\n2", "line 3, column 2 (y): the row has 1 cells"},
           {"x,y\n1,a\n2,5,b", "line 3, column 3: the row has 3 cells"},
           {"x,y\n1,NA", "line 2, column 2 (y): the label is missing"},
           {"x,y\n1,\"a", "never closed"},
           {"x,z\n1,a", "no column is called \"y\"; the columns are x, z"},
           {"x,x,y\n1,2,a", "used twice"},
           {",x,y\n0,2,a\n7,3,b", "no name above it"},
           {"x,y\n-,a\n-,a\n-,a\n1.5,b\n2,b", "line 2, column 1 (x): \"-\" is not a number"},
           {"x,y\n1,a\nx,y", "header is repeated"},
           {"c,y\na,1\nTotal,1", "looks like a total"},
           {"1,a\n2,b", "needs a header"},
           {"x,y\n1" + std::string(200'000, ','), "line 2, column 100001: the limit is 100,000"},
           {"x,y\n", "no rows follow"},
           {"x,y\n1,é\n2,\xe9", "line 3: it is not UTF-8"}}) {
    EXPECT_THROW_WITH(Read(refusal.first), IoError, refusal.second);
  }
  EXPECT_THAT(Live(), ::testing::IsEmpty());
}

TEST_F(CsvTest, LikeFixesOrderAndNumbering) {
  const io::Table train = Read("x,c,y\n1,p,a\n2,q,b");
  const io::CsvOptions like = {.label = "y", .like = &train};
  const io::Table table = Read("y,extra,C,x\nb,0,q,7", like);
  EXPECT_THAT(testing::Values(table.features), ElementsAre(7, 1));
  EXPECT_THAT(table.labels.ToVector<int64_t>(), ElementsAre(1));
  EXPECT_THROW_WITH(Read("x,c,y\n1,r,a", like), IoError, "line 2, column 2 (c): \"r\" does not");
  EXPECT_THROW_WITH(Read("x,c,y\n1,p,z", like), IoError, "line 2, column 3 (y): \"z\" does not");
  EXPECT_THROW_WITH(Read("x,y\n1,a", like), IoError, "no column is called \"c\"");
}

TEST_F(CsvTest, ArraysAreDataOfTheCallingLine) {
  const io::Table table = Read("x,y\n1,a");
  ASSERT_EQ(Live().size(), 2U);
  for (const Allocation& row : Live()) {
    EXPECT_EQ(row.role, Role::kData);
    EXPECT_THAT(row.source, ::testing::HasSubstr("csv_test.cc"));
  }
}

TEST_F(CsvTest, TheLabelMayBeInAnotherCaseOutsideAscii) {
  EXPECT_THAT(Read("x, ESPÈCE\n1,a", {.label = "espèce "}).classes, ElementsAre("a"));
  EXPECT_THROW_WITH(Read("x,y\n1,a", {.label = "\xc3"}), IoError, "no column is called");
}

TEST_F(CsvTest, ColumnsCanBeIgnoredOrTakenForText) {
  const io::CsvOptions options = {.label = "y", .ignore = {"ID"}, .text = {"rooms", "y"}};
  const io::Table table = Read("id,rooms,y\n7,2,10\n8,3+,5\nA9,2,5", options);
  EXPECT_THAT(table.columns, ElementsAre("rooms"));
  EXPECT_THAT(table.categories.at("rooms"), ElementsAre("2", "3+"));
  EXPECT_THAT(table.classes, ElementsAre("10", "5"));
  EXPECT_THAT(Read("rooms,y\n2,5", {.label = "y", .like = &table}).labels.ToVector<int64_t>(),
              ElementsAre(1));
  EXPECT_THROW_WITH(Read("id,rooms,y\n7,2,1\n8,2,1.0", options), IoError, "another spelling");
  EXPECT_THROW_WITH(Read("rooms,y\n2,1", options), IoError, "no column is called \"ID\"");
}

TEST_F(CsvTest, WithoutAHeaderColumnsAreNamedByPosition) {
  const io::CsvOptions options = {.label = "2", .header = false};
  // The first row equals the names, and the first column counts. Both are data all the same.
  for (const char* content : {"0,1,2\n1,2.5,7\n", "\ufeff0;1;2\r\n\r\n1;2,5;7",
                              "0\t1\t2\n1\t2.5\t7", "sep=;\r\n0;1;2\r\n1;2,5;7"}) {
    SCOPED_TRACE(content);
    const io::Table table = Read(content, options);
    EXPECT_THAT(table.columns, ElementsAre("0", "1"));
    EXPECT_THAT(testing::Values(table.features), ElementsAre(0, 1, 1, 2.5));
    EXPECT_THAT(testing::Values(table.labels), ElementsAre(2, 7));
  }
  // A separator at each row's end adds no column, but `like` may ask for one that is empty.
  const io::Table ended = Read("1,,3,4,\n5,,7,8,", options);
  EXPECT_THAT(ended.columns, ElementsAre("0", "1", "3"));
  EXPECT_EQ(Read("1,2,3,", {.like = &ended, .header = false}).features.shape(), (Shape{1, 3}));
  // A first row with gaps is no title.
  const io::Table words = Read("p,,\nq,r,5", {.ignore = {"1", "2"}, .header = false});
  EXPECT_THAT(words.categories.at("0"), ElementsAre("p", "q"));
  EXPECT_THAT(testing::Values(Read("q,s,6", {.like = &words, .header = false}).features),
              ElementsAre(1));
  EXPECT_THROW_WITH(Read("1,2,3\n4,5", options), IoError, "2 cells, but the first row has 3");
  EXPECT_THROW_WITH(Read("Title\n4,5,6", options), IoError, "3 cells, but the first row has 1");
  EXPECT_THROW_WITH(Read("1,2", options), IoError, "the columns are 0, 1");
  EXPECT_THROW_WITH(Read("1,2,\"3", options), IoError, "never closed");
  EXPECT_THROW_WITH(Read("\n", options), IoError, "no rows");
}

TEST_F(CsvTest, TheRefusalOfAFileWithoutAHeaderNamesTheOption) {
  EXPECT_THROW_WITH(Read("5,6,7\n8,9,3", {}), IoError, "`header = false`");
  // In the last, the label's name is a value of the second row.
  for (const char* content :
       {"5,6,7\n8,9,3", "p,q,r\ns,t,u", "p,p,r\ns,t,u", "5,6,7\n8,2,3\n4,1,9"}) {
    EXPECT_THROW_WITH(Read(content, {.label = "2"}), IoError, "`header = false`") << content;
  }
  EXPECT_THAT(Read("Year,2024\n0,1,2\n5,6,7", {.label = "0"}).columns, ElementsAre("1", "2"));
}

TEST_F(CsvTest, RowNumbersNeedNoCellInTheHeader) {
  for (const char* content : {"x,y\n0,1.5,a\n1,7,b", "\"x\";\"y\"\n\"1\";1,5;\"a\"\n\"2\";7;\"b\"",
                              "Title\n\nx\ty\n1\t1.5\ta\n2\t7\tb", "x,y,\n0,1.5,a,\n1,7,b,"}) {
    SCOPED_TRACE(content);
    const io::Table table = Read(content);
    EXPECT_THAT(table.columns, ElementsAre("x"));
    EXPECT_THAT(testing::Values(table.features), ElementsAre(1.5, 7));
    EXPECT_THAT(table.classes, ElementsAre("a", "b"));
    EXPECT_THAT(Read(content, {}).columns, ElementsAre("x", "y"));
  }
  // A separator at each row's end moves no name.
  EXPECT_THAT(testing::Values(Read("x,y\n1,5,\n2,6,").features), ElementsAre(1, 2));
  for (const char* content :
       {"x,y\n0,5,a\n2,6,b", "x,y\np,5,a\nq,6,b", "x,y\n1,5,a", "x,y,\n1,5,a\n2,6,b"}) {
    EXPECT_THROW_WITH(Read(content), IoError, "no name above it") << content;
  }
  EXPECT_THROW_WITH(Read("x,y\n0,5,a\n1,6"), IoError, "line 3, column 3 (y): the row has 2 cells");
}

TEST_F(CsvTest, CaseCountsInColumnsListedAsText) {
  const char* content = "c,y\nété,hid\nÉté,hId\nété,HID";
  const io::CsvOptions options = {.label = "y", .text = {"c", "y"}};
  const io::Table table = Read(content, options);
  EXPECT_THAT(table.categories.at("c"), ElementsAre("Été", "été"));
  EXPECT_THAT(testing::Values(table.features), ElementsAre(1, 0, 1));
  EXPECT_THAT(table.labels.ToVector<int64_t>(), ElementsAre(2, 1, 0));
  EXPECT_THAT(Read("c,y\nÉté,hId", {.label = "y", .like = &table}).labels.ToVector<int64_t>(),
              ElementsAre(1));
  EXPECT_THROW_WITH(Read(content, {.label = "y", .text = {"y"}}), IoError, "under `text`");
  for (const char* other : {"c,y\np,hid\np,hId\np,Hid.", "c,y\nét,a\nE\u0301t,a"}) {
    EXPECT_THROW_WITH(Read(other, options), IoError, "or rename one") << other;
  }
}

TEST_F(CsvTest, RowsWithoutALabelCanBeLeftOut) {
  const io::CsvOptions options = {.label = "y", .skip_missing_labels = true};
  // What only those rows hold is neither a category nor a fault.
  const char* content = "x,c,y\n0,ten,o,NA\n1,5,p,b\n2,6,P.,\n3,7,q,a\n4,8,r,?";
  const io::Table table = Read(content, options);
  EXPECT_THAT(testing::Values(table.features), ElementsAre(5, 0, 7, 1));
  EXPECT_THAT(table.categories.at("c"), ElementsAre("p", "q"));
  EXPECT_THAT(table.labels.ToVector<int64_t>(), ElementsAre(1, 0));
  const io::CsvOptions like = {.label = "y", .like = &table, .skip_missing_labels = true};
  EXPECT_THAT(testing::Values(Read("x,c,y\n1,new,\n2,q,b", like).features), ElementsAre(2, 1));
  EXPECT_THAT(testing::Values(Read("x,y\n1,\n2,0.5", options).labels), ElementsAre(0.5));
  EXPECT_THROW_WITH(Read("x,y\n1,\n2,0.5"), IoError, "`skip_missing_labels`");
  EXPECT_THROW_WITH(Read("x,y\n1,\n2,a\n5%,b", options), IoError, "line 4, column 1");
  EXPECT_THROW_WITH(Read("x,y\n1,\n2,NA", options), IoError, "(y): it is missing in every row");
}

TEST_F(CsvTest, ANameThatFitsTwoColumnsMustBeExact) {
  const char* content = "ab,AB,y\n1,2,3";
  EXPECT_THAT(testing::Values(Read(content, {.label = "AB"}).labels), ElementsAre(2));
  EXPECT_THROW_WITH(Read(content, {.label = "Ab"}), IoError, "several columns are called");
}

TEST_F(CsvTest, ACutIsRefusedUnlessItLeavesAWholeTable) {
  const std::string whole = "c,y\n\"a\",12\n\"b\",3";
  const std::map<std::string, testing::Floats> whole_tables = {
      {"c,y\n\"a\",1", {1}}, {"c,y\n\"a\",12", {12}}, {"c,y\n\"a\",12\n", {12}}};
  for (size_t size = 0; size < whole.size(); ++size) {
    const std::string cut = whole.substr(0, size);
    if (whole_tables.contains(cut)) {
      EXPECT_EQ(testing::Values(Read(cut).labels), whole_tables.at(cut));
    } else {
      EXPECT_THROW_WITH(Read(cut), IoError, "t.csv: ") << cut;
    }
  }
  const std::string packed = Gzip(whole);
  for (size_t size = 0; size < packed.size(); ++size) {
    EXPECT_THROW_WITH(Read(packed.substr(0, size)), IoError, size < 3 ? "t.csv: " : "truncated");
  }
}

TEST_F(CsvTest, LongFilesKeepTheirCellsAndLines) {
  // The text spans several pieces of decoding, and the rows take one, two or three lines.
  for (const char* accent : {"é", "\xe9"}) {
    std::string content = "x,c,y\r\n";
    testing::Floats expected;
    for (int i = 0; i < 9000; ++i) {
      content += std::to_string(i) + (i % 3 == 0 ? ",\"a\r\nb\"," : ",c,") + accent;
      content += i % 2 == 0 ? "\r\n" : "\r\r\n\r";
      expected.insert(expected.end(), {static_cast<float>(i), i % 3 == 0 ? 0.0F : 1.0F});
    }
    const io::Table table = Read(content);
    EXPECT_EQ(testing::Values(table.features), expected);
    EXPECT_THAT(table.classes, ElementsAre("é"));
    EXPECT_THROW_WITH(Read(content + "1,c,d\nten,c,d"), IoError, "line 16503, column 1");
  }
}

TEST_F(CsvTest, ResidentMemoryGrowsByAtMostTheFileAndTwiceTheResult) {
#if defined(ABSL_HAVE_ADDRESS_SANITIZER) || defined(ABSL_HAVE_THREAD_SANITIZER)
  GTEST_SKIP() << "a sanitizer's own memory is resident too";
#endif
  const auto status_bytes = [](std::string_view key) {
    std::ifstream status("/proc/self/status");
    for (std::string word; status >> word && word != key;) continue;
    size_t kibibytes = 0;
    status >> kibibytes;
    return kibibytes << 10;
  };
  constexpr size_t kRows = 500'000;
  const auto path =
      folder_.Write("t.csv", "a,b,c,y\r\n" + Repeated("1234.5678,-20.25,word,0.125\r\n", kRows));
  malloc_trim(0);
  if (!(std::ofstream("/proc/self/clear_refs") << "5" << std::flush)) {
    GTEST_SKIP() << "the peak of resident memory cannot be reset";
  }
  const size_t before = status_bytes("VmRSS:");
  ASSERT_GT(before, 0U);
  const io::Table table = io::LoadCsv(cpu_, path, {.label = "y"});
  EXPECT_LE(status_bytes("VmHWM:") - before,
            std::filesystem::file_size(path) + 2 * kRows * 4 * sizeof(float));
  EXPECT_EQ(table.features.shape(), (Shape{kRows, 3}));
}

TEST_F(CsvTest, AFileOverTheLimitIsRefusedUnread) {
  // No text follows the gzip mark, so reading any of it would be another error.
  const std::filesystem::path path = folder_.Write("t.csv", "\x1f\x8b\x08");
  std::filesystem::resize_file(path, (size_t{256} << 20) + 1);
  EXPECT_THROW_WITH(io::LoadCsv(cpu_, path), IoError, "larger than the limit, 256");
}

TEST_F(CsvTest, GzipIsInflatedUpToTheLimit) {
  EXPECT_THAT(Read(Gzip("x,y\n1,a")).classes, ElementsAre("a"));
  const std::string members = Repeated(Gzip(std::string(size_t{1} << 20, ',')), 257);
  EXPECT_THROW_WITH(Read(members), IoError, "larger than the limit, 256");
}

}  // namespace
}  // namespace tally
