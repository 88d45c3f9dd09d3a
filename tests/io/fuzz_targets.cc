#include "tests/io/fuzz_targets.h"

#include <algorithm>
#include <bit>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <utility>

#include "tally/io/formats/array_file.h"
#include "tally/io/read_profile.h"
#include "tally/ndarray/take_profile.h"
#include "tally/nn/save/files.h"
#include "tally/tally.h"
#include "tests/io/array_files.h"
#include "tests/io/idx_files.h"

namespace tally::testing {
namespace {

using Path = std::filesystem::path;
using Seeds = std::vector<std::string>;

// The bits of an input's first byte.
constexpr char kAsItIs = 0;
constexpr char kCompress = 1;  // With gzip, or with deflate if it goes into a zip archive.
constexpr char kFrame = 2;     // The first line is a header, which gets its length put before it.
constexpr char kZip = 4;
constexpr char kWithLabel = 8;
constexpr char kWithOptions = 16;

bool Asks(const std::string& input, char bit) { return !input.empty() && (input[0] & bit) != 0; }

std::string ContentIn(const std::string& input,
                      std::string (*frame)(const std::string&, const std::string&) = nullptr) {
  std::string content = input.substr(input.empty() ? 0 : 1);
  if (frame == nullptr || !Asks(input, kFrame)) return content;
  const size_t end = std::min(content.find('\n'), content.size());
  return frame(content.substr(0, end), content.substr(std::min(end + 1, content.size())));
}

Path FileFor(const Path& folder, const std::string& input, const std::string& content) {
  // Removed first, because ext4 waits for the disk when a file is truncated and written again.
  remove(folder / "input");
  std::ofstream(folder / "input") << (Asks(input, kCompress) ? Gzip(content) : content);
  return folder / "input";
}

std::string BytesAt(const Path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path).rdbuf();
  return bytes.str();
}

void Demand(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

// The parser is called by name first, or the fuzzer would spend its time on other formats.
template <auto Parser>
void ParseAndLoad(const Path& path) {
  Parser(std::make_shared<internal::InputFile>(path));
  Runtime runtime({.threads = 1});
  io::Load(runtime.cpu(), path);
}

Seeds IdxSeeds(const Path& /*folder*/) {
  const std::string images = Idx(kIdxBytes, {2, 1, 3}, "abcdef");
  Seeds seeds = {kAsItIs + images, kCompress + images,
                 kAsItIs + Gzip(images.substr(0, 5)) + Gzip(images.substr(5))};
  for (const auto& [type, count] : {std::pair{9, 8U}, {11, 4}, {12, 2}, {13, 2}, {14, 1}}) {
    seeds.push_back(kAsItIs + Idx(static_cast<char>(type), {count}, "abcdefgh"));
  }
  return seeds;
}

void FuzzIdx(const Path& folder, const std::string& input) {
  ParseAndLoad<internal::ReadIdx>(FileFor(folder, input, ContentIn(input)));
}

Seeds NumpySeeds(const Path& folder) {
  const std::string npy = Npy("'<i4'", "(2,1,)", Packed(1, 2));
  Seeds seeds = {kAsItIs + npy, kCompress + npy, kZip + npy, char{kZip | kCompress} + npy};
  for (const int method : {ZIP_CM_STORE, ZIP_CM_DEFLATE}) {
    const Path archive = WriteZip(folder / "seed", {{"a.npy", npy}, {"b.npy", npy}}, method);
    seeds.push_back(kAsItIs + BytesAt(archive));
  }
  for (const char* rest :
       {"'>f2', 'shape': (2, 2)", "'<u8', 'shape': ()", "\"|b1\", 'shape': (2L, 4L,),"}) {
    seeds.push_back(
        internal::Message(kFrame, "{'fortran_order': True, 'descr': ", rest, "}\nabcdefgh"));
  }
  return seeds;
}

void FuzzNumpy(const Path& folder, const std::string& input) {
  const std::string content = ContentIn(input, NpyWithHeader);
  if (Asks(input, kZip)) {
    const int method = Asks(input, kCompress) ? ZIP_CM_DEFLATE : ZIP_CM_STORE;
    ParseAndLoad<internal::ReadNpz>(WriteZip(folder / "input", {{"a.npy", content}}, method));
  } else if (content.starts_with("PK")) {
    ParseAndLoad<internal::ReadNpz>(FileFor(folder, input, content));
  } else {
    ParseAndLoad<internal::ReadNpy>(FileFor(folder, input, content));
  }
}

Seeds ParamsSeeds(const Path& /*folder*/) {
  const std::string values = Packed(1, 0, 0, 1.5F, 2.5F);  // After the device and the type.
  const std::string version0 = Packed(2, 1, 2) + values;
  const std::string version1 = Packed(0xF993FAC8U, 1, int64_t{2}) + values;
  const std::string version2 = Packed(0xF993FAC9U, 0, 2, int64_t{2}, int64_t{1}) + values;
  const std::string version3 = Packed(0xF993FACAU, 0, 0, 1, 0, 2, uint16_t{0x3c00});
  const std::string names = Packed(uint64_t{2}, uint64_t{1}, 'a', uint64_t{1}, 'b');
  return {kAsItIs + Params(2, version0 + version1 + names),
          kCompress + Params(2, version2 + version3 + names),
          kAsItIs + Params(3, version3 + Packed(0) + version2 + Packed(uint64_t{0}))};
}

void FuzzParams(const Path& folder, const std::string& input) {
  ParseAndLoad<internal::ReadMxnetParams>(FileFor(folder, input, ContentIn(input)));
}

// One of each thing that a checkpoint tracks. The layer's input width is left to the file.
struct FuzzedRun {
  FuzzedRun() {
    layer.Initialize(runtime.cpu());
    checkpoint.Track("l", layer).Track("o", adam).Track("b", done).Track("t", text);
    checkpoint.Track("a", array);
  }

  Runtime runtime{{.threads = 1}};
  nn::Dense layer{1};
  nn::Adam adam{layer.Parameters()};
  bool done = false;
  std::string text = "unset";
  NDArray array;
  nn::Checkpoint checkpoint{runtime};
};

Seeds SafetensorsSeeds(const Path& folder) {
  FuzzedRun run;
  run.array = Ones(run.runtime.cpu(), {1, 2});
  run.text = "saved";
  const Record record;
  Sum(run.layer(run.array)).Backward();
  run.adam.Step();
  run.checkpoint.Save(folder / "seed");
  const std::string saved = BytesAt(folder / "seed");
  std::string lines = saved.substr(sizeof(uint64_t));
  lines.insert(lines.find_first_not_of(' ', lines.find("]}}") + 3), "\n");

  const std::string header = R"({"__metadata__":{"k":"\u00e9"},)" +
                             Entry("a", "BF16", "[2]", 1, 5) + "," +
                             Entry("b", "BOOL", "[]", 0, 1) + "}";
  return {kAsItIs + saved, kFrame + lines, kFrame + header + "\nabcde",
          kCompress + Safetensors(header, "abcde")};
}

void FuzzSafetensors(const Path& folder, const std::string& input) {
  const Path path = FileFor(folder, input, ContentIn(input, Safetensors));
  const auto content = internal::ReadSafetensors(std::make_shared<internal::InputFile>(path));
  if (content.metadata.size() < 2) return ParseAndLoad<internal::ReadSafetensors>(path);

  // It may be a checkpoint. Writing it again gives it a checksum that fits.
  if (Asks(input, kFrame)) {
    internal::PendingSave save;
    for (const auto& [key, array] : content.arrays) save.Add(key, array);
    internal::WriteCheckpoint(path, save);
  }
  FuzzedRun run;
  try {
    run.checkpoint.Load(path);
  } catch (const IoError&) {
    Demand(run.text == "unset" && !run.done && !run.array.defined() &&
               !run.layer.Parameters().front().parameter.has_value(),
           "a checkpoint that is refused changes nothing");
    throw;
  }
}

Seeds ShardsSeeds(const Path& /*folder*/) {
  return {kAsItIs + std::string(R"({"weight_map":{"a":"one","b":"two","c":"one"}})"),
          kCompress + std::string(R"({"weight_map":{"b":"tw\u006f"}})"),
          kAsItIs + std::string(R"( {"metadata":{"size":6,"rate":-0.5,"by":"me","on":true,)"
                                R"("no":null},"x":[{"y":[]}],"weight_map":{"b":"two"}})")};
}

void FuzzShards(const Path& folder, const std::string& input) {
  const std::map<std::string, std::string> shards = {
      {"one", Entry("a", "U8", "[1]", 0, 1) + "," + Entry("c", "U8", "[1]", 1, 2)},
      {"two", Entry("b", "F16", "[]", 0, 2)}};
  for (const auto& [name, entries] : shards) {
    if (!exists(folder / name))
      std::ofstream(folder / name) << Safetensors("{" + entries + "}", "ab");
  }
  const Path path = FileFor(folder, input, ContentIn(input));
  internal::InputFile file(path);
  const internal::ShardIndex index = internal::ReadShardIndex(file);
  Runtime runtime({.threads = 1});
  Demand(io::Load(runtime.cpu(), path).size() == index.shards.size(),
         "shards give the arrays that their index lists");
}

Seeds CsvSeeds(const Path& /*folder*/) {
  std::string utf16 = "\xff\xfe";
  for (const char c : std::string("x\tc\ty\r\n1.5\t\xe9\tb\r\n-2\td\ta")) utf16 += {c, 0};
  return {kAsItIs + std::string("x,c\n1.5,é\n-2e3,\"a,\"\"b\"\"\nc\"\nNA,\uff41\n"),
          kWithLabel + std::string("Title;;\r\nx;c;Y;\r\n1.234,5;\xe9;1;\r\n-2 000;d.;0;"),
          char{kWithLabel | kWithOptions} + std::string("\ufeff,x,c,y\n0,5%,1,a\n1,€2,2.0,b\n"),
          char{kWithLabel | kCompress} + std::string("x,y\n\u22121\u00a0000,a\n?,b"),
          kAsItIs + Gzip("c\ntotal\nb\n"),
          kWithLabel + utf16};
}

void FuzzCsv(const Path& folder, const std::string& input) {
  const Path path = FileFor(folder, input, ContentIn(input));
  io::CsvOptions options;
  if (Asks(input, kWithOptions)) options = {.ignore = {"x"}, .text = {"c"}};
  if (Asks(input, kWithLabel)) options.label = "y";
  Runtime runtime({.threads = 1});
  const io::Table table = io::LoadCsv(runtime.cpu(), path, options);
  const io::Table again =
      io::LoadCsv(runtime.cpu(), path, {.label = options.label, .like = &table});
  const auto bits = [](float value) { return std::bit_cast<uint32_t>(value); };
  Demand(std::ranges::equal(again.features.ToVector<float>(), table.features.ToVector<float>(), {},
                            bits, bits),
         "a file that is read like itself gives the same features");
}

std::string JsonOfProfile(const internal::Profile& profile) {
  std::ostringstream text;
  internal::WriteProfile(profile, text);
  return text.str();
}

Seeds ProfileSeeds(const Path& /*folder*/) {
  Runtime runtime({.threads = 1, .dry_run = true});
  runtime.profiler().Start();
  Tanh(Ones(runtime.cpu(), {2}));
  internal::Profile profile = internal::TakeProfile(runtime.profiler());
  for (int64_t time = 0; auto& moment : profile.devices[0].timeline) moment.time = time++;
  const std::string plain = JsonOfProfile(profile);
  profile.note = "\u00e9<";
  profile.batch = internal::Profile::Batch{.size = 2, .fixed_bytes = 32, .growing_bytes = 32};
  profile.savings = {{"Halve the batch", 16, "--batch 1"}};
  profile.times = {{"cpu", "net", "tanh", "tanh", 1, 0.5, 0.5, 0.5}};
  return {kAsItIs + JsonOfProfile(profile), kCompress + plain};
}

void FuzzProfile(const Path& folder, const std::string& input) {
  const std::string text =
      JsonOfProfile(internal::ReadProfile(FileFor(folder, input, ContentIn(input))));
  Demand(JsonOfProfile(internal::ReadProfile(FileFor(folder, "", text))) == text,
         "a profile that is written again reads the same");
}

}  // namespace

const std::map<std::string, FuzzTarget>& FuzzTargets() {
  static const std::map<std::string, FuzzTarget> kTargets = {
      {"csv", {CsvSeeds, FuzzCsv}},
      {"idx", {IdxSeeds, FuzzIdx}},
      {"numpy", {NumpySeeds, FuzzNumpy}},
      {"params", {ParamsSeeds, FuzzParams}},
      {"pt2", {Pt2Seeds, FuzzPt2}},
      {"profile", {ProfileSeeds, FuzzProfile}},
      {"safetensors", {SafetensorsSeeds, FuzzSafetensors}},
      {"shards", {ShardsSeeds, FuzzShards}}};
  return kTargets;
}

}  // namespace tally::testing
