#include "tally/distributed/data_parallel.h"

#include <exception>
#include <iostream>

#include "tally/distributed/data_parallel_state.h"
#include "tally/nn/core/block_tree.h"

namespace tally {

DataParallel::DataParallel(DataParallelOptions options)
    : state_(std::make_unique<internal::DataParallelState>()) {
  if (!(options.timeout_seconds > 0)) {
    internal::Reject("timeout_seconds is ", options.timeout_seconds, ", but must be positive");
  }
  state_->options = options;
  state_->channel =
      std::make_shared<internal::Channel>(std::chrono::duration<double>(options.timeout_seconds));
}

DataParallel::~DataParallel() {
  if (std::uncaught_exceptions() > state_->exceptions_at_start) return;
  try {
    state_->Leave();
  } catch (const std::exception& error) {
    std::cerr << internal::Message("tally: the job has failed on rank ", rank(), ": ", error.what(),
                                   '\n');
  }
}

int DataParallel::rank() const { return state_->channel->group.rank(); }

int DataParallel::size() const { return state_->channel->group.size(); }

int DataParallel::local_rank() const { return state_->channel->group.local_rank(); }

void DataParallel::Replicate(nn::Block& net, std::source_location where) {
  state_->Replicate(internal::BlockTree::Members(net), where);
}

void DataParallel::Replicate(const nn::Parameter& parameter, std::source_location where) {
  state_->Replicate({{internal::StateOf(parameter).label.Path(), parameter}}, where);
}

double DataParallel::Average(double value) {
  internal::Group& group = state_->Settled("Average");
  value *= state_->averager ? state_->averager->share() : 1.0 / size();
  group.Sum("averaging a number", std::span(&value, 1)).get();
  return value;
}

}  // namespace tally
