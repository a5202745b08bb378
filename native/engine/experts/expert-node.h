#pragma once

#include <atomic>
#include <memory>

#include "cache/schedule.h"
#include "experts/kernel.h"
#include "experts/loader.h"

namespace titan {

/// Computes experts from a bounded cache that a disk feeds. The coordinator and the workers all use it.
/// One thread at a time calls `run`, `shrink`, `borrow` and `repay`; the other methods are safe from any thread.
class ExpertNode {
 public:
  struct Status {
    Counters counters;
    size_t arenaBytes, peakBytes;
    int prefetchWidth;
    bool wantsHints, filling, holdsAll;
  };
  struct Changes {
    std::vector<uint32_t> loaded, evicted;
  };

  ExpertNode(std::vector<Layer> layers, std::unique_ptr<ExpertSource> source, const CacheOptions& options,
             ggml_backend_dev_t device, const CpuThreads& threads);

  const LayerTable& table() const { return table_; }
  ggml_backend_dev_t device() const { return kernel_.device(); }

  /// Computes what is resident while the rest is read, in as many waves as the slots require, reading each expert
  /// at most once. The hints start as soon as the batch's own reads allow. Whatever it throws, no slot is lost.
  void run(const Batch& batch, const Hints& hints, const std::atomic<bool>& cancelled);

  /// Ages the use counts.
  void advance(double tokens);
  /// Loads all owned experts in the background if they fit, else the hot set. With `topUp`, any others fill the rest.
  void fill(const std::vector<uint32_t>& hotSet, bool topUp);
  /// Frees whole banks until the arena is within `bytes`, or can get no smaller.
  void shrink(size_t bytes);
  /// Frees whole banks until `bytes` in all are lent to the caller, or the arena can get no smaller.
  void borrow(size_t bytes);
  /// Ends the loan. The warm experts that it displaced are read again in the background.
  void repay();
  void injectReadFaults(const ReadFaults& faults) { loader_.readCall.inject(faults); }

  Status status();
  std::vector<uint32_t> hotSet();
  Changes takeChanges();
  /// Whether each expert of the layer is in memory, or on its way there.
  std::vector<bool> residency(int layer);
  /// Whether these pairs could be computed now, with no read.
  bool holdsAll(int layer, std::span<const Pair> pairs);
  int auditSlots();

 private:
  void computeAsTheyLand(const Batch& batch, const std::atomic<bool>& cancelled, std::unique_lock<std::mutex>& lock);
  /// Returns the slots that each pool has lost.
  std::vector<int> dropBanks(size_t bytes, std::unique_lock<std::mutex>& lock);
  size_t lentBytes() const;

  LayerTable table_;
  std::unique_ptr<ExpertSource> source_;
  Schedule schedule_;
  Kernel kernel_;
  Arena arena_;
  std::vector<Task> tasks_;
  /// By pool. It is empty while there is no loan.
  std::vector<int> lentSlots_;
  /// What was warm, or on its way to be, when the loan began.
  std::vector<uint32_t> warmBeforeLoan_;
  Loader loader_;  // last, so that its threads stop first
};

}  // namespace titan
