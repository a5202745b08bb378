#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "experts/kernel.h"
#include "experts/loader.h"
#include "predict/prefetch-width.h"

namespace titan {

struct CacheOptions {
  size_t budgetBytes;
  std::string policy;
  /// Slots for each layer, or 0 for one arena.
  int capacity;
  int prefetchWidth;
  int readers;
  /// The coordinator may be asked for any expert, a worker only for its own.
  bool servesAll;
};

/// Experts that a later layer will probably want, likeliest first.
struct Hints {
  int layer = 0;
  std::vector<uint32_t> experts;
  /// What making the guesses cost.
  double costMs = 0;
};

/// Computes experts from a bounded cache that a disk feeds. The coordinator and the workers all use it.
/// One thread calls `run` and `shrink`; the other methods are safe from any thread.
class ExpertNode {
 public:
  struct Status {
    Counters counters;
    size_t arenaBytes, peakBytes;
    int prefetchWidth;
    bool wantsHints, filling;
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
  /// Loads the hot set in the background, and then all owned experts if they fit.
  void fill(const std::vector<uint32_t>& hotSet);
  /// Frees whole banks until the arena is within `bytes`, or can get no smaller.
  void shrink(size_t bytes);
  void injectReadFaults(const ReadFaults& faults) { loader_.readCall.inject(faults); }

  Status status();
  std::vector<uint32_t> hotSet();
  Changes takeChanges();
  int auditSlots();

 private:
  /// One expert that the running batch needs.
  struct Need {
    enum class Stage { Unissued, Hit, Issued, Done };
    ExpertKey key;
    std::span<const int> pairs;
    Stage stage = Stage::Unissued;
  };

  std::vector<Need> groupByExpert(const Batch& batch);
  void admit(const Batch& batch, std::vector<Need>& needs);
  void settleGuesses(const std::vector<Need>& needs, bool record);
  bool issue(std::vector<Need>& needs, Phase phase);
  void follow(const Hints& hints);
  void computeAsTheyLand(const Batch& batch, std::vector<Need>& needs, const Hints& hints,
                         const std::atomic<bool>& cancelled, std::unique_lock<std::mutex>& lock);
  bool wantsHints() const { return streams_ && width_.width() > 0; }
  bool ownedExpertsFit() const;

  LayerTable table_;
  std::unique_ptr<ExpertSource> source_;
  ArenaPlan plan_;
  Kernel kernel_;
  Arena arena_;
  SlotCache cache_;
  PrefetchWidth width_;
  Counters counters_{};
  bool streams_;
  double tokenClock_ = 0, hintCostMs_ = 0;
  size_t peakBytes_ = 0;
  std::vector<int> pairOrder_;
  Loader loader_;  // last, so that its threads stop first
};

}  // namespace titan
