// Sums between GPUs, on a stream of their own.

#include <array>
#include <string_view>

#include "tally/backend/cuda/cuda_call.h"
#include "tally/backend/cuda/library.h"
#include "tally/backend/cuda/runtime_api.h"
#include "tally/distributed/sum_ops.h"

namespace tally::internal {
namespace {

// NCCL is no part of the CUDA Toolkit, so what we use of its version 2 is declared here.
using NcclId = std::array<std::byte, 128>;
constexpr int kNcclFloat32 = 7;
constexpr int kNcclSum = 0;
constexpr int kNcclInvalidUsage = 5;

}  // namespace

class Nccl {
 public:
  explicit Nccl(Group& group) {
    NcclId id{};
    if (group.rank() == 0) Check(library_.Find<int(NcclId*)>("ncclGetUniqueId")(&id));
    group.Broadcast("connecting its GPU", id).get();
    const auto connect = library_.Find<int(void**, int, NcclId, int)>("ncclCommInitRank");
    const int status = connect(&ranks_, group.size(), id, group.rank());
    Check(status, status == kNcclInvalidUsage ? "; each rank needs a GPU of its own" : "");
  }

  void StartSum(const TensorView& bucket, cudaStream_t compute) {
    stream_.Follow(compute);
    Check(all_reduce_(bucket.data, bucket.data, bucket.size(), kNcclFloat32, kNcclSum, ranks_,
                      stream_.get()));
  }

  void FinishSums(cudaStream_t compute) { stream_.Lead(compute); }

  void Disconnect() {
    if (Library::MayBeGone()) return;
    stream_.Synchronize();
    Check(library_.Find<int(void*)>("ncclCommDestroy")(ranks_));
  }

 private:
  using AllReduce = int(const void*, void*, size_t, int, int, void*, cudaStream_t);

  void Check(int status, std::string_view hint = {}) const {
    if (status == 0) return;
    Reject<Error>("NCCL says: ", library_.Find<const char*(int)>("ncclGetErrorString")(status),
                  hint);
  }

  const Library library_{"libnccl.so.2"};
  AllReduce* const all_reduce_ = library_.Find<AllReduce>("ncclAllReduce");
  const SideStream stream_;
  void* ranks_ = nullptr;
};

std::shared_ptr<Nccl> ConnectNccl(Group& group, int gpu_index) {
  UseDevice(gpu_index);
  return std::make_shared<Nccl>(group);
}

void DisconnectNccl(Nccl& nccl) { nccl.Disconnect(); }

void StartSumOp::Run(const CudaCall& call) const {
  const std::shared_ptr<Channel> open = Open();
  open->group.Meet(what).get();  // NCCL itself would wait for ever for a rank that never comes.
  open->nccl->StartSum(call.outputs[1], call.stream);
}

void FinishSumsOp::Run(const CudaCall& call) const { Open()->nccl->FinishSums(call.stream); }

}  // namespace tally::internal
