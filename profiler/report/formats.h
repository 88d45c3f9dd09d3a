// The forms in which a profile is reported.
#pragma once

#include <iosfwd>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tally/profiler/allocation.h"
#include "tally/profiler/history.h"
#include "tally/profiler/operator_time.h"
#include "tally/profiler/process_memory.h"

namespace tally::internal {

// A tree of scopes, with a column for each role that occurs. A line includes those indented below
// it. Rows outside every scope are listed under their own names.
std::string FormatTable(std::span<const Allocation> rows);

// The process's host memory beside that of one pool.
std::string FormatProcess(const MemoryStats& pool, const ProcessMemory& process);

// "mlp:dense0:weight (parameter) 784 KiB, ..." for the `count` labels that hold most.
std::string LargestOwners(std::span<const Allocation> rows, size_t count);

// For each node and operator, the longest total first.
std::vector<OperatorTime> OperatorTimes(const Recording& recording);

// OperatorTimes as text, with a last line if events were dropped.
std::string FormatTimes(const Recording& recording);

// "The history was full, ...", or empty.
std::string DroppedNotice(const Recording& recording);

// A gzipped profile.proto with a sample for each row. Its stack is the row's scopes and then its
// name, and its role is a label.
void WritePprof(std::span<const Allocation> rows, std::ostream& out);

// Trace Event JSON: a process for each device, a thread for each track, and counters for memory.
// Kernels that follow each other in one scope lie inside a span for it.
void WriteTraceEvents(const Recording& recording, std::ostream& out);

using TextRow = std::vector<std::string>;

// Aligns the first column, which may hold any UTF-8, to the left, and the others to the right.
std::string AlignColumns(std::span<const TextRow> rows);

// A JSON string, quotes included, that is also safe inside an HTML script element. Bytes that are
// not UTF-8 become U+FFFD.
std::string JsonText(std::string_view text);

}  // namespace tally::internal
