#pragma once

#include <exception>
#include <memory>
#include <optional>
#include <source_location>
#include <string_view>
#include <vector>

#include "tally/distributed/averager.h"
#include "tally/distributed/data_parallel.h"

namespace tally::internal {

struct DataParallelState {
  // The group, once the sums that Backward has begun are ahead of whatever `call` asks of it.
  Group& Settled(std::string_view call) const;

  void Replicate(const std::vector<nn::NamedParameter>& members, std::source_location where);
  void Leave() const;

  DataParallelOptions options;
  int exceptions_at_start = std::uncaught_exceptions();
  std::optional<Averager> averager;  // From the first Replicate.
  std::shared_ptr<Channel> channel;  // Its thread ends first, as it may be using the buckets.
};

}  // namespace tally::internal
