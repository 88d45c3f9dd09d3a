// The CPU time to read a file, at a usual size and at ten times that, in each way that it can grow.

#include <benchmark/benchmark.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "tally/io/csv.h"
#include "tally/io/load.h"
#include "tally/ndarray/runtime.h"
#include "tests/io/array_files.h"
#include "tests/io/idx_files.h"

namespace tally {
namespace {

using internal::Message;
using Path = std::filesystem::path;

// Writes a file of `count` values, arrays, rows or the like.
using Writer = void (*)(const Path& path, int64_t count);

// Repeats itself only beyond deflate's reach.
std::string Noise(int64_t count) {
  std::minstd_rand random;
  std::string block(std::min<int64_t>(count, 100'000), '\0');
  for (char& byte : block) byte = static_cast<char>(random() % 64);
  return Repeated(block, count / block.size());
}

// `item(0)`, `item(1)` and so on, end to end.
template <typename Item>
std::string Each(int64_t count, const Item& item) {
  std::string all;
  for (int64_t i = 0; i < count; ++i) all += item(i);
  return all;
}

std::string FloatsAsNpy(int64_t count, const std::string& fortran_order = "False") {
  return Npy("'<f4'", Message("(", count / 10, ", 10)"), Noise(4 * count), fortran_order);
}

void IdxValues(const Path& path, int64_t count) {
  std::ofstream(path) << Idx(kIdxBytes, {static_cast<uint32_t>(count)}, Noise(count));
}

void GzipValues(const Path& path, int64_t count) {
  std::ofstream(path) << Gzip(Idx(kIdxBytes, {static_cast<uint32_t>(count)}, Noise(count)));
}

void NpyValues(const Path& path, int64_t count) { std::ofstream(path) << FloatsAsNpy(count); }

void FortranValues(const Path& path, int64_t count) {
  std::ofstream(path) << FloatsAsNpy(count, "True");
}

void NpzValues(const Path& path, int64_t count) {
  WriteZip(path, {{"a.npy", FloatsAsNpy(count)}}, ZIP_CM_DEFLATE);
}

void NpzArrays(const Path& path, int64_t count) {
  std::map<std::string, std::string> members;
  for (int64_t i = 0; i < count; ++i) members[Message(i, ".npy")] = FloatsAsNpy(10);
  WriteZip(path, members, ZIP_CM_STORE);
}

void WriteParams(const Path& path, int64_t arrays, int64_t values) {
  const std::string record = Packed(0xF993FAC9U, 0, 1, values, 1, 0, 0) + Noise(4 * values);
  const auto name = [](int64_t i) { return Packed(uint64_t{8}) + Message(10'000'000 + i); };
  std::ofstream(path) << Params(arrays,
                                Repeated(record, arrays) + Packed(arrays) + Each(arrays, name));
}

void ParamsValues(const Path& path, int64_t count) { WriteParams(path, 1, count); }
void ParamsArrays(const Path& path, int64_t count) { WriteParams(path, count, 10); }

void WriteSafetensors(const Path& path, int64_t arrays, int64_t values, int64_t notes) {
  const auto note = [](int64_t i) { return Message(i == 0 ? "" : ",", '"', i, R"(":"text")"); };
  const auto entry = [&](int64_t i) {
    return "," + Entry(Message(i), "F32", Message('[', values, ']'), 4 * values * i,
                       4 * values * (i + 1));
  };
  std::ofstream(path) << Safetensors(
      R"({"__metadata__":{)" + Each(notes, note) + "}" + Each(arrays, entry) + "}",
      Noise(4 * values * arrays));
}

void SafetensorsValues(const Path& path, int64_t count) { WriteSafetensors(path, 1, count, 0); }
void SafetensorsArrays(const Path& path, int64_t count) { WriteSafetensors(path, count, 10, 0); }
void SafetensorsNotes(const Path& path, int64_t count) { WriteSafetensors(path, 1, 10, count); }

void CsvRows(const Path& path, int64_t count) {
  const auto row = [](int64_t i) { return Message(i, ",0.", i % 997, ",kind", i % 5, "\n"); };
  std::ofstream(path) << "a,b,c\n" << Each(count, row);
}

void CsvColumns(const Path& path, int64_t count) {
  std::ofstream(path) << Each(count, [](int64_t i) { return Message("c", i, ","); }) << "y\n"
                      << Repeated(Repeated("1.5,", count) + "1\n", 5);
}

void CsvCategories(const Path& path, int64_t count) {
  std::ofstream(path) << "a,b\n" << Each(count, [](int64_t i) { return Message("w", i, ",1\n"); });
}

void Arrays(const Device& cpu, const Path& path, int64_t /*count*/) { io::Load(cpu, path); }
void Table(const Device& cpu, const Path& path, int64_t /*count*/) { io::LoadCsv(cpu, path); }

void TableInAnotherCase(const Device& cpu, const Path& path, int64_t count) {
  io::Table like;
  for (int64_t i = 0; i < count; ++i) like.columns.push_back("C" + std::to_string(i));
  io::LoadCsv(cpu, path, {.like = &like});
}

void Read(benchmark::State& state, Writer write, decltype(&Arrays) read) {
  const Path path = std::filesystem::temp_directory_path() / Message("tally-reading-", getpid());
  write(path, state.range());
  for (auto _ : state) {
    // Fresh pages, as in a program that reads once. Otherwise only small files would reuse theirs.
    state.PauseTiming();
    malloc_trim(0);
    state.ResumeTiming();
    Runtime runtime({.threads = 1});
    read(runtime.cpu(), path, state.range());
  }
  remove(path);
}

const bool kRegistered = [] {
  const auto add = [](const char* name, Writer write, int64_t usual, decltype(&Arrays) read) {
    benchmark::RegisterBenchmark(name, Read, write, read)
        ->Arg(usual)
        ->Arg(10 * usual)
        ->Iterations(5)
        ->Unit(benchmark::kMillisecond);
  };
  add("idx/values", IdxValues, 4'000'000, Arrays);
  add("gzip/values", GzipValues, 1'000'000, Arrays);
  add("npy/values", NpyValues, 1'000'000, Arrays);
  add("npy/fortran_values", FortranValues, 200'000, Arrays);
  add("npz/values", NpzValues, 250'000, Arrays);
  add("npz/arrays", NpzArrays, 2'000, Arrays);
  add("params/values", ParamsValues, 1'000'000, Arrays);
  add("params/arrays", ParamsArrays, 2'000, Arrays);
  add("safetensors/values", SafetensorsValues, 1'000'000, Arrays);
  add("safetensors/arrays", SafetensorsArrays, 2'000, Arrays);
  add("safetensors/metadata", SafetensorsNotes, 10'000, Arrays);
  add("csv/rows", CsvRows, 20'000, Table);
  add("csv/columns", CsvColumns, 2'000, Table);
  add("csv/columns_in_another_case", CsvColumns, 2'000, TableInAnotherCase);
  add("csv/categories", CsvCategories, 10'000, Table);
  return true;
}();

}  // namespace
}  // namespace tally
