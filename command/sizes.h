// Numbers of bytes, as they are written on the command line.
#pragma once

#include <cstddef>
#include <string_view>

namespace tally::command {

// "2GiB", "1.5 GB" or "4096". Throws InvalidArgument, which names `option`.
size_t ParseBytes(std::string_view option, std::string_view text);

// By how much a peak may grow.
class Tolerance {
 public:
  explicit Tolerance(std::string_view text);  // "1%", or as ParseBytes takes it.

  size_t BytesFor(size_t old_peak) const;

 private:
  double percent_ = 0;
  size_t bytes_ = 0;
};

}  // namespace tally::command
