#pragma once

#include <cstdint>
#include <map>
#include <source_location>
#include <type_traits>
#include <utility>
#include <vector>

#include "tally/base/phase.h"
#include "tally/base/shape.h"
#include "tally/base/shared_text.h"
#include "tally/base/source_line.h"

namespace tally::internal {

class OpScope;
class Tracer;

// The base of what notes a block's calls, in order to repeat them during Backward.
struct CallLog {};

// All that a call takes from its thread and not from its arguments. It has no destructor, so static
// objects can still use it while the program exits.
struct Context {
  struct BlockCall {
    std::source_location site;
    bool delegated = false;  // Whether one default Forward method has called the other.
  };
  struct BackwardPass {
    uint64_t runtime_id = 0;
    uint64_t time = 0;
  };
  using ShapesByBlock = std::map<const void*, std::vector<Shape>>;

  bool recording = false;
  bool training = false;
  bool autocast = false;  // Whether products take their operands in bfloat16.
  bool in_pressure_handler = false;
  Phase phase = Phase::kNone;  // Backward and Step set this. Forward is whatever else records.
  int lane = 0;
  SharedText* scope = nullptr;  // The innermost ScopeGuard frees it.
  const OpScope* op = nullptr;
  Tracer* tracer = nullptr;
  CallLog* recomputation = nullptr;  // While a block runs that keeps only its inputs.

  // A binding for another language sets this, since its own C++ lines would tell the user nothing.
  const SourceLine* source_line = nullptr;

  BlockCall block;                         // The innermost.
  ShapesByBlock* block_results = nullptr;  // Where blocks note what they return, for a summary.
  BackwardPass unfinished_backward;        // The last pass, unless that ran to its end.
};

inline thread_local constinit Context context;

// The path that this thread's operators and allocations are booked under.
inline SharedText CurrentScope() {
  return context.scope != nullptr ? *context.scope : SharedText();
}

// `where`, unless this thread has a line of its own.
inline SourceLine CurrentLine(std::source_location where) {
  if (context.source_line != nullptr) [[unlikely]]
    return *context.source_line;
  return {where.file_name(), where.line()};
}

// Gives a variable, such as a field of the context, another value while it lives.
template <typename T>
class Override {
 public:
  [[nodiscard]] Override(T& variable, std::type_identity_t<T> value)
      : variable_(variable), previous_(std::exchange(variable, std::move(value))) {}
  ~Override() { variable_ = std::move(previous_); }
  Override(const Override&) = delete;
  Override& operator=(const Override&) = delete;

 private:
  T& variable_;
  T previous_;
};

}  // namespace tally::internal
