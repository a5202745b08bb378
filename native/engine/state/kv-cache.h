#pragma once

#include <functional>

#include "model/model.h"
#include "state/capture.h"

namespace titan {

/// What a context remembers of its sequences, and all that is done to that between steps.
///
/// A checkpoint is a copy of a sequence's recurrent and sliding-window state, which cannot be cut off by position.
/// Its slots count from 1, and 0 means none. The caller knows whose tokens each one follows.
class KvCache {
 public:
  KvCache(llama_context* context, const Model& model, const ContextOptions& limits);

  int length(int sequence) const { return memory_.seq_pos_max(sequence) + 1; }
  /// Forgets a sequence from `position` on, or else from the checkpoint on, or else all of it. Returns what is left.
  int rollback(int sequence, int position, int checkpoint = 0);
  /// Makes `to` the first `length` tokens of `from`, which then share their memory. Returns what `rollback` does.
  int copy(int from, int to, int length, int checkpoint);
  void saveCheckpoint(int sequence, int slot);
  /// Call it after a step that began at `position`, and that may be taken back in part.
  void noteStep(int sequence, int position);

  /// The state of some positions. With a `checkpoint`, also what it takes to go on from the last of them: that slot,
  /// or for 0 the sequence's own state.
  StateParts readSegment(int sequence, int from, int to, std::optional<int> checkpoint) const;
  /// Starts a restore from the last segment, whose `cells/N` have been joined with those of all before it.
  void place(int sequence, int length, const StateParts& parts);
  void writeSegment(int sequence, int from, int to, const StateParts& parts);

  /// Hears that a sequence is about to become a copy of another.
  std::function<void(int from, int to)> onCopy;

 private:
  struct Checkpoint {
    int length = 0;
    StateParts parts;
  };

  void check(int sequence, int slot = 0) const;
  bool isBlindAt(int sequence, int position) const;
  void readPartial(int sequence, StateParts& parts) const;
  bool resume(int sequence, int length, const StateParts& parts);

  llama_context* context_;
  llama_memory_i& memory_;
  int window_;
  uint32_t sequences_;
  std::vector<Checkpoint> checkpoints_;
  /// By sequence: where its last step began, and the oldest position that it held after that step.
  std::map<int, std::pair<int, int>> lastSteps_;
};

}  // namespace titan
