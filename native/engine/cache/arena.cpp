#include "cache/arena.h"

#include <algorithm>
#include <cstring>

#include "backend/ggml-log.h"
#include "base/align.h"

namespace titan {
namespace {

/// Below the largest buffer that Vulkan drivers and small Macs allow.
constexpr size_t kMaxBankBytes = size_t{1} << 30;
/// Memory is given back a bank at a time, so a pool has several, unless they would be tiny. Each bank that a layer
/// touches costs a GPU its own kernels.
constexpr int kMinBanks = 8, kMinBankSlots = 32;

int slotsPerBank(const Pool& pool) {
  int banks = pool.fixed ? 1 : kMinBanks;
  int wanted = std::clamp((pool.slots + banks - 1) / banks, kMinBankSlots, kMaxBankSlots);
  return std::clamp(int(kMaxBankBytes / pool.slotBytes), 1, wanted);
}

bool canWrapHostMemory(ggml_backend_dev_t device) {
  ggml_backend_dev_props props;
  ggml_backend_dev_get_props(device, &props);
  return props.caps.buffer_from_host_ptr;
}

/// Null on a GPU, and on a processor with no kernels for repacked weights.
ggml_backend_buffer_t startRepacker(ggml_backend_dev_t device) {
  auto list = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), "ggml_backend_dev_get_extra_bufts"));
  for (ggml_backend_buffer_type_t* type = list ? list(device) : nullptr; type && *type; type++) {
    if (strcmp(ggml_backend_buft_name(*type), "CPU_REPACK") == 0) return ggml_backend_buft_alloc_buffer(*type, 1);
  }
  return nullptr;
}

}  // namespace

Bank::Bank(ggml_backend_dev_t device, const std::vector<Part>& parts, int slots, bool repack)
    : context_(ggml_init({ggml_tensor_overhead() * parts.size(), nullptr, true})) {
  size_t bytes = 0, largest = 0;
  for (const Part& part : parts) {
    tensors_.push_back(ggml_new_tensor_3d(context_.get(), part.type, part.columns, part.rows, slots));
    // The first graph to use a tensor with no name writes one, while a reader's thread may be copying the tensor.
    ggml_set_name(tensors_.back(), "slots");
    bytes += alignUp(ggml_nbytes(tensors_.back()), kPageBytes);
    largest = std::max(largest, ggml_nbytes(tensors_.back()));
  }
  // Metal's own buffers claim not to be host memory, so wrap ours: then reads land in it directly, as on the CPU.
  if (canWrapHostMemory(device)) {
    pages_ = std::make_unique<Pages>(bytes);
    buffer_.reset(ggml_backend_dev_buffer_from_host_ptr(device, pages_->data(), bytes, largest));
  } else {
    buffer_.reset(ggml_backend_alloc_ctx_tensors_from_buft(context_.get(), ggml_backend_dev_buffer_type(device)));
  }
  if (!buffer_) {
    throw Error("resource_exhausted", ggml_backend_dev_name(device), " has no room for another ", bytes,
                " bytes of experts: ", takeGgmlErrors());
  }
  ggml_backend_buffer_set_usage(buffer_.get(), GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
  if (!pages_) {
    ggml_backend_buffer_clear(buffer_.get(), 0);  // CUDA reads past a row's end, where there must be no NaN
    return;
  }
  if (repack) repacker_.reset(startRepacker(device));
  std::byte* next = pages_->data();
  for (ggml_tensor* tensor : tensors_) {
    ggml_backend_tensor_alloc(buffer_.get(), tensor, next);
    if (repacker_) ggml_backend_buffer_init_tensor(repacker_.get(), tensor);
    if (repacker_ && tensor->extra) tensor->buffer = repacker_.get();
    next += alignUp(ggml_nbytes(tensor), kPageBytes);
  }
}

std::byte* Bank::address(int part, int slot) const {
  return pages_ ? static_cast<std::byte*>(tensors_[part]->data) + slot * tensors_[part]->nb[2] : nullptr;
}

void Bank::write(int part, int slot, size_t offset, const std::byte* data, size_t bytes) const {
  if (pages_) return void(memcpy(address(part, slot) + offset, data, bytes));
  ggml_backend_tensor_set(tensors_[part], data, slot * tensors_[part]->nb[2] + offset, bytes);
}

void Bank::complete(int part, int slot) const {
  if (tensors_[part]->buffer != repacker_.get()) return;
  ggml_tensor one = *tensors_[part];
  one.ne[2] = 1, one.data = address(part, slot);
  std::vector<std::byte> stored(address(part, slot), address(part, slot) + ggml_nbytes(&one));
  ggml_backend_tensor_set(&one, stored.data(), 0, stored.size());
}

Arena::Arena(ggml_backend_dev_t device, const ArenaPlan& plan, bool repack) : device_(device), repack_(repack) {
  for (const Pool& pool : plan.pools) {
    pools_.push_back({pool.parts, slotsPerBank(pool), 0, {}});
    while (pools_.back().slots < pool.slots) addBank(int(pools_.size()) - 1, pool.slots);
  }
}

int Arena::addBank(int pool, int slots) {
  Banks& banks = pools_[pool];
  const int count = std::min(banks.slotsEach, slots - banks.slots);
  banks.banks.push_back(std::make_unique<Bank>(device_, banks.parts, count, repack_));
  return banks.slots += count;
}

int Arena::dropBank(int pool) {
  Banks& banks = pools_[pool];
  if (banks.banks.size() > 1) {
    banks.banks.pop_back();
    banks.slots = int(banks.banks.size()) * banks.slotsEach;
  }
  return banks.slots;
}

}  // namespace titan
