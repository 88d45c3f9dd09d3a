// Arrays that are larger than the buffer that they pass through, and what that does to the books.

#include <malloc.h>

#include <fstream>
#include <functional>

#include "absl/base/config.h"
#include "tally/io/file_buffer.h"
#include "tally/io/loading.h"
#include "tally/ops/common/broadcast.h"
#include "tests/io/array_files.h"
#include "tests/io/idx_files.h"
#include "tests/support/runtime_test.h"
#include "tests/support/scratch_folder.h"

namespace tally::testing {
namespace {

constexpr size_t kBufferBytes = internal::FileBuffer::kMaxBytes;

template <typename T>
std::string AsBytes(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// Loads weights, trains, saves in each way, and resumes. All that lies in `folder`.
void RunJobWithFiles(Runtime& runtime, const std::filesystem::path& folder, int64_t width) {
  const Device cpu = runtime.cpu();
  for (const bool resumes : {false, true}) {
    nn::Dense layer(width);
    layer.Initialize(cpu);
    nn::Adam adam(layer.Parameters());
    int64_t steps = 0;
    nn::Checkpoint checkpoint(runtime);
    checkpoint.Track("layer", layer).Track("adam", adam).Track("steps", steps);
    resumes ? checkpoint.Load(folder / "checkpoint") : layer.Load(folder / "start");
    ASSERT_EQ(steps, resumes ? 1 : 0);
    const Record record;
    Sum(layer(Ones(cpu, {++steps, width}))).Backward();
    adam.Step();
    checkpoint.Save(folder / "checkpoint");
    checkpoint.Load(folder / "checkpoint");
    layer.Save(folder / "weights");
    layer.Load(folder / "weights");
    io::Save(folder / "turned.npy", {{"w", Transpose(layer.Parameters()[0].parameter.value())}});
  }
  EXPECT_EQ(io::Load(cpu, folder / "turned.npy").at("0").shape(), (Shape{width, width}));
}

class StreamingTest : public RuntimeTest {
 protected:
  // The weights with which RunJobWithFiles starts: float16 in Fortran order, deflated.
  void WriteStart(int64_t width) {
    const auto ones = [](int64_t count) { return Repeated(Packed(uint16_t{0x3c00}), count); };
    WriteZip(folder_.path() / "start",
             {{"weight", Npy("'<f2'", internal::Message('(', width, ',', width, ')'),
                             ones(width * width), "True")},
              {"bias", Npy("'<f2'", internal::Message('(', width, ",)"), ones(width))}},
             ZIP_CM_DEFLATE);
  }

  ScratchFolder folder_;
  const std::filesystem::path file_ = folder_.path() / "file";
};

TEST_F(StreamingTest, ViewsOfEveryLayoutAreSavedRowMajorAndLoadedInPlace) {
  const std::vector<std::function<NDArray(const NDArray&)>> layouts = {
      [](const NDArray& x) { return x; }, [](const NDArray& x) { return Permute(x, {0, 3, 1, 2}); },
      [](const NDArray& x) { return Permute(x, {3, 2, 1, 0}); },
      [](const NDArray& x) { return Slice(x, 3, 1, 6); },
      [](const NDArray& x) { return Slice(x, 1, 3, 200); }};
  const Shape shape{2, 211, 199, 7};  // Even one index of the first axis is more than a piece.
  const NDArray source = Counting(shape);
  for (const auto& layout : layouts) {
    NDArray view = layout(source);
    io::Save(file_, {{"x", view}});
    EXPECT_TRUE(ContentsOf(file_).ends_with(AsBytes(Values(view))));

    nn::Checkpoint(runtime_).Track("x", view).Save(file_);
    const NDArray expected = Zeros(cpu_, shape);
    layout(expected).CopyFrom(view);
    const NDArray loaded = Zeros(cpu_, shape);
    view = layout(loaded);
    nn::Checkpoint(runtime_).Track("x", view).Load(file_);
    EXPECT_TRUE(Values(loaded) == Values(expected));
  }
}

TEST_F(StreamingTest, ABroadcastIsSavedButTakesNoLoad) {
  NDArray rows = BroadcastTo(Vector({1, 2}), {2, 2}, {});
  int32_t epoch = 1;
  nn::Checkpoint checkpoint(runtime_);
  checkpoint.Track("epoch", epoch).Track("rows", rows).Save(file_);
  EXPECT_EQ(Values(io::Load(cpu_, file_).at("rows/array")), (Floats{1, 2, 1, 2}));
  epoch = 2;
  EXPECT_THROW_WITH(checkpoint.Load(file_), IoError, "is broadcast");
  EXPECT_EQ(epoch, 2);
}

TEST_F(StreamingTest, ConversionsAndFortranOrderSpanPieces) {
  const Shape shape{7, 199, 211};
  std::vector<uint16_t> stored(shape.num_elements());
  std::vector<int32_t> swapped(stored.size());
  for (size_t i = 0; i < stored.size(); ++i) {
    stored[i] = static_cast<uint16_t>(i % 251);
    swapped[i] = stored[i] << 8;
  }
  const auto expected = Permute(FromVector(cpu_, swapped, shape), {2, 1, 0}).ToVector<int32_t>();
  const std::string npy = Npy("'>u2'", "(211, 199, 7)", AsBytes(stored), "True");
  const auto npz = [&](int method) { return ContentsOf(WriteZip(file_, {{"0", npy}}, method)); };
  for (const std::string& content : {npy, Gzip(npy), npz(ZIP_CM_STORE), npz(ZIP_CM_DEFLATE)}) {
    const NDArray array = io::Load(cpu_, folder_.Write("data", content)).at("0");
    EXPECT_TRUE(array.ToVector<int32_t>() == expected);
  }
}

TEST_F(StreamingTest, AGzippedCheckpointResumes) {
  NDArray weights = Counting({300, 100});
  int64_t step = 3;
  std::string note = "saved";
  nn::Checkpoint checkpoint(runtime_);
  checkpoint.Track("a", note).Track("b", weights).Track("c", step).Save(file_);
  weights *= 0;
  step = 0;
  note.clear();
  checkpoint.Load(folder_.Write("packed", Gzip(ContentsOf(file_))));
  EXPECT_TRUE(Values(weights) == Values(Counting({300, 100})));
  EXPECT_EQ(step, 3);
  EXPECT_EQ(note, "saved");
}

TEST_F(StreamingTest, DamageAtTheEndOfAnArchiveChangesNoWeight) {
  nn::Dense layer(1);
  layer.Initialize(cpu_);
  layer(Ones(cpu_, {1, 1}));
  const Floats before = Weights(layer);
  std::string npz = ContentsOf(WriteZip(
      file_, {{"bias", Npy("'<f4'", "(1,)", "abcd")}, {"weight", Npy("'<f4'", "(1, 1)", "wxyz")}},
      ZIP_CM_STORE));
  npz[npz.find("wxyz")] = 'v';
  EXPECT_THROW_WITH(layer.Load(folder_.Write("data", npz)), IoError, "CRC");
  EXPECT_EQ(Weights(layer), before);
}

TEST_F(StreamingTest, AFileThatIsReplacedAfterItsCheckStillLoadsAndOneThatIsCutFailsItsTargets) {
  const NDArray target = Zeros(cpu_, {100'000});
  const auto load_despite = [&](const std::function<void()>& mishap) {
    io::Save(file_, {{"x", Ones(cpu_, target.shape())}});
    internal::PendingWrites writes(nullptr);
    writes.Add(target, internal::OpenArrayFile(file_).arrays.at("x"));
    mishap();
    writes.Commit();
  };
  EXPECT_THROW_WITH(load_despite([&] { resize_file(file_, 1000); }), IoError, "truncated");
  EXPECT_THROW_WITH(Sum(target).Item<float>(), IoError, "truncated");
  load_despite([&] { io::Save(file_, {}); });
  EXPECT_EQ(Sum(target).Item<float>(), 100'000);
}

TEST_F(StreamingTest, TheBufferIsBookedAndNoLargerThanItNeedsToBe) {
  for (const int64_t count : {16, 1 << 20}) {
    Runtime runtime({.threads = 1});
    const NDArray x = Ones(runtime.cpu(), {count}, "x");
    io::Save(file_, {{"x", x}});
    const size_t bytes = count * sizeof(float);
    EXPECT_EQ(runtime.cpu().memory().peak_bytes, bytes + std::min(bytes, kBufferBytes));
    EXPECT_THAT(Owners(runtime.profiler().AtPeak(runtime.cpu())),
                ::testing::UnorderedElementsAre("x/data", "file_buffer/workspace"));
  }
}

TEST_F(StreamingTest, ABudgetWithoutRoomForTheBufferChangesNothing) {
  NDArray x = Vector({1, 2});
  nn::Checkpoint checkpoint(runtime_);
  checkpoint.Track("x", x).Save(file_);
  const std::string saved = ContentsOf(file_);
  x *= 2;
  cpu_.SetMemoryBudget(cpu_.memory().live_bytes);
  EXPECT_THROW_WITH(checkpoint.Save(file_), OutOfMemory, "file_buffer");
  EXPECT_THROW_WITH(checkpoint.Load(file_), OutOfMemory, "file_buffer");
  EXPECT_THROW_WITH(io::Load(cpu_, file_), OutOfMemory, "budget");
  EXPECT_EQ(ContentsOf(file_), saved);
  EXPECT_EQ(Values(x), (Floats{2, 4}));
}

TEST_F(StreamingTest, ADryRunWritesNothingAndHasTheBooksOfTheRealOne) {
  WriteStart(600);
  Runtime dry({.dry_run = true});
  RunJobWithFiles(dry, folder_.path(), 600);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
  EXPECT_THROW_WITH(io::Load(Runtime({.dry_run = true}).cpu(), folder_.path() / "weights"), IoError,
                    "No such file");

  RunJobWithFiles(runtime_, folder_.path(), 600);
  EXPECT_EQ(dry.cpu().memory(), cpu_.memory());
  EXPECT_EQ(dry.profiler().AtPeak(dry.cpu()), AtPeak());
}

TEST_F(StreamingTest, ADryRunForAGpuBooksRoomThereOnlyToReorder) {
  Runtime dry({.dry_run = true});
  const NDArray x = Ones(dry.gpu(), {1024, 1024});
  const size_t live = dry.gpu().memory().live_bytes;
  io::Save(file_, {{"x", x}});
  EXPECT_EQ(dry.cpu().memory().peak_bytes, kBufferBytes);
  EXPECT_EQ(dry.gpu().memory().peak_bytes, live);
  io::Save(file_, {{"x", Transpose(x)}});
  EXPECT_GE(dry.gpu().memory().peak_bytes, live + kBufferBytes);
  EXPECT_THROW_WITH(io::Save(file_, {{"x", x}, {"y", Vector({1})}}), InvalidArgument, "dry run");
}

TEST_F(StreamingTest, ADryRunReadsHeadersAndTrackedNumbersButNoValues) {
  NDArray x = FromVector<uint8_t>(cpu_, {'w', 'x', 'y', 'z'}, {4});
  int32_t epoch = 7;
  nn::Checkpoint(runtime_).Track("epoch", epoch).Track("x", x).Save(file_);
  std::string damaged = ContentsOf(file_);
  damaged.back() = 'a';
  Runtime dry({.dry_run = true});
  x = {};
  epoch = 0;
  nn::Checkpoint(dry).Track("epoch", epoch).Track("x", x).Load(folder_.Write("data", damaged));
  EXPECT_EQ(epoch, 7);
  EXPECT_EQ(x.shape(), Shape{4});
  damaged.pop_back();
  EXPECT_THROW_WITH(io::Load(dry.cpu(), folder_.Write("data", damaged)), IoError, "truncated");

  const std::string header = Gzip(Idx(kIdxBytes, {1000}, std::string(500, 'x')));
  EXPECT_EQ(io::Load(dry.cpu(), folder_.Write("data", header)).at("0").shape(), Shape{1000});
}

#if !defined(ABSL_HAVE_ADDRESS_SANITIZER) && !defined(ABSL_HAVE_THREAD_SANITIZER)

size_t StatusBytes(const std::string& field) {
  const std::string status = ContentsOf("/proc/self/status");
  return std::stoul(status.substr(status.find(field) + field.size())) << 10;
}

TEST_F(StreamingTest, ResidentMemoryStaysWithinTheBudgetOfADryRun) {
  constexpr int64_t kWidth = 2048;  // One more copy of the weights would be 16 MiB.
  WriteStart(kWidth);
  Runtime dry({.dry_run = true});
  RunJobWithFiles(dry, folder_.path(), kWidth);
  const size_t budget = dry.cpu().memory().peak_bytes;

  Runtime runtime({.threads = 1, .memory_budget = budget});
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;  // Resets the peak.
  const size_t before = StatusBytes("VmRSS:");
  RunJobWithFiles(runtime, folder_.path(), kWidth);
  EXPECT_LT(StatusBytes("VmHWM:") - before, budget + (size_t{12} << 20));
}

#endif

}  // namespace
}  // namespace tally::testing
