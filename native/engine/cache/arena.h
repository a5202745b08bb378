#pragma once

#include <memory>
#include <vector>

#include "base/pages.h"
#include "cache/arena-plan.h"
#include "ggml-cpp.h"

namespace titan {

/// Metal's `mul_mat_id` gives each slot a thread of one threadgroup, and aborts if the GPU allows fewer.
/// The limit holds on every back end, so that tests on Linux run the same paths.
constexpr int kMaxBankSlots = 256;

/// Slots in one buffer, with a contiguous [columns, rows, slots] tensor for each part.
class Bank {
 public:
  /// With `repack`, a CPU's weights are kept in the order that its quickest kernels read.
  Bank(ggml_backend_dev_t device, const std::vector<Part>& parts, int slots, bool repack = false);

  const std::vector<ggml_tensor*>& tensors() const { return tensors_; }
  /// Where a read can land directly, or null if the memory is a GPU's own.
  std::byte* address(int part, int slot) const;
  /// Copies bytes into a part of a slot, wherever it is. Any thread may call it.
  void write(int part, int slot, size_t offset, const std::byte* data, size_t bytes) const;
  /// Call it once a part of a slot has all its bytes.
  void complete(int part, int slot) const;

 private:
  ggml_context_ptr context_;
  std::unique_ptr<Pages> pages_;
  ggml_backend_buffer_ptr buffer_;
  /// Null unless weights are repacked. It holds nothing: tensors name it to select the kernels.
  ggml_backend_buffer_ptr repacker_;
  std::vector<ggml_tensor*> tensors_;
};

/// The memory behind a slot cache.
class Arena {
 public:
  struct Place {
    const Bank* bank;
    int slot;
  };

  Arena(ggml_backend_dev_t device, const ArenaPlan& plan, bool repack);

  Place place(int pool, int slot) const {
    const Banks& banks = pools_[pool];
    return {banks.banks[slot / banks.slotsEach].get(), slot % banks.slotsEach};
  }

  /// Frees the pool's last bank, unless it is the only one, and returns the slots that remain.
  int dropBank(int pool);
  /// Adds the next bank to a pool that has dropped some, on its way to `slots`. Returns the slots that it then has.
  int addBank(int pool, int slots);

 private:
  struct Banks {
    std::vector<Part> parts;
    int slotsEach, slots;
    std::vector<std::unique_ptr<Bank>> banks;
  };
  ggml_backend_dev_t device_;
  bool repack_;
  std::vector<Banks> pools_;
};

}  // namespace titan
