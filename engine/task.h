#pragma once

#include <string>

namespace tally::internal {

// Work that a scheduler owns until it has run or been skipped.
class Task {
 public:
  virtual ~Task() = default;
  virtual void Run() = 0;

  // Whether it may wait for something other than the processor. Only such a task may call its
  // scheduler.
  virtual bool blocks() const { return false; }

  // Whether it decides for each variable whether that has failed, by Variable::Record. Such a task
  // runs even if something that it reads has failed, and what it throws is only reported.
  virtual bool tracks_failures() const { return false; }

  // How errors refer to it.
  virtual std::string Describe() const { return "a task"; }
};

}  // namespace tally::internal
