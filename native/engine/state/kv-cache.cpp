#include "state/kv-cache.h"

#include <algorithm>

#include "backend/ggml-log.h"
#include "base/error.h"
#include "llama-context.h"
#include "state/sequence-rows.h"

namespace titan {
namespace {

constexpr uint32_t kMaxCheckpoints = 256;

}  // namespace

KvCache::KvCache(llama_context* context, const Model& model, const ContextOptions& limits)
    : context_(context),
      memory_(*llama_get_memory(context)),
      window_(llama_model_n_swa(model.get())),
      sequences_(limits.sequences),
      checkpoints_(1 + std::min(limits.checkpoints, kMaxCheckpoints)) {}

void KvCache::check(int sequence, int slot) const {
  if (uint32_t(sequence) >= sequences_) throw Error("invalid_input", "there is no sequence ", sequence);
  if (size_t(slot) >= checkpoints_.size()) throw Error("invalid_input", "there is no checkpoint ", slot);
}

void KvCache::noteStep(int sequence, int position) {
  if (window_ > 0) lastSteps_[sequence] = {position, memory_.seq_pos_min(sequence)};
}

/// A sliding window gives away the cells behind it, so an earlier position may no longer see all that it should.
bool KvCache::isBlindAt(int sequence, int position) const {
  if (window_ == 0 || position >= length(sequence)) return false;
  int oldest = memory_.seq_pos_min(sequence);
  // A step keeps all that its own tokens see, which is less than the window where attention is in chunks.
  auto last = lastSteps_.find(sequence);
  if (last != lastSteps_.end() && position >= last->second.first && oldest <= last->second.second) return false;
  return oldest > std::max(0, position - window_ + 1);
}

int KvCache::rollback(int sequence, int position, int checkpoint) {
  check(sequence, checkpoint);
  const Checkpoint& saved = checkpoints_[checkpoint];
  bool canResume = saved.length > 0 && saved.length <= std::min(position, length(sequence));
  // After a failed step the sequence's own state may be unsound, so a checkpoint at the very place comes first.
  bool mustResume = (canResume && saved.length == position) || isBlindAt(sequence, position);
  lastSteps_.erase(sequence);
  bool isCut = !mustResume && memory_.seq_rm(sequence, position, -1);
  if (!isCut && !(canResume && resume(sequence, saved.length, saved.parts))) memory_.seq_rm(sequence, -1, -1);
  return length(sequence);
}

int KvCache::copy(int from, int to, int length, int checkpoint) {
  check(from, checkpoint);
  if (from == to) throw Error("invalid_input", "cannot copy sequence ", from, " to itself");
  rollback(to, 0);
  if (onCopy) onCopy(from, to);
  // All of it and then back, since a recurrent state cannot be copied in part.
  memory_.seq_cp(from, to, -1, -1);
  // Some caches put a copy off until the next step, when it would overwrite a checkpoint.
  context_->memory_update(false);
  if (llama_n_rs_seq(context_) > 0 && checkpoints_[checkpoint].length != length && length >= this->length(from)) {
    // Which snapshot holds a sequence's state after a wrong guess is not copied with it.
    StateParts parts;
    readPartial(from, parts);
    if (!resume(to, this->length(from), parts)) return rollback(to, 0);
  }
  return rollback(to, length, checkpoint);
}

void KvCache::readPartial(int sequence, StateParts& parts) const {
  llama_synchronize(context_);
  Capture capture(memory_, sequence, true);
  std::span<const uint8_t> fields = capture.fields(0, capture.fieldCount());
  parts["partial/fields"].assign(fields.begin(), fields.end());
  for (const Capture::Tensor& tensor : capture.tensors()) {
    if (tensor.isHere) Capture::copyOut(tensor, parts["partial/" + tensor.name]);
  }
}

bool KvCache::resume(int sequence, int length, const StateParts& parts) {
  llama_synchronize(context_);
  try {
    replay(memory_, sequence, true, parts.at("partial/fields"), parts, "partial/");
    return memory_.seq_rm(sequence, length, -1) && this->length(sequence) == length;
  } catch (const std::exception&) {
    takeGgmlErrors();  // or the next step would take them for its own
    return false;
  }
}

void KvCache::saveCheckpoint(int sequence, int slot) {
  check(sequence, slot);
  Checkpoint& saved = checkpoints_[slot];
  saved.length = 0;
  if (slot == 0 || length(sequence) == 0) return;
  readPartial(sequence, saved.parts);
  saved.length = length(sequence);
}

StateParts KvCache::readSegment(int sequence, int from, int to, std::optional<int> checkpoint) const {
  check(sequence, checkpoint.value_or(0));
  llama_synchronize(context_);
  StateParts parts;
  if (checkpoint > 0) {
    if (checkpoints_[*checkpoint].length != to) throw Error("not_found", "there is no checkpoint at ", to);
    parts = checkpoints_[*checkpoint].parts;
  } else if (checkpoint) {
    readPartial(sequence, parts);
  }
  SequenceRows rows(memory_, sequence);
  rows.read(from, to, parts);
  if (checkpoint) rows.readFrame(parts);
  return parts;
}

void KvCache::place(int sequence, int length, const StateParts& parts) {
  rollback(sequence, 0);
  llama_synchronize(context_);
  try {
    SequenceRows::place(memory_, sequence, length, parts);
    if (resume(sequence, length, parts)) return;
  } catch (const std::exception&) {
    takeGgmlErrors();
  }
  rollback(sequence, 0);
  throw Error("not_found", "a saved state does not fit this cache");
}

void KvCache::writeSegment(int sequence, int from, int to, const StateParts& parts) {
  check(sequence);
  SequenceRows(memory_, sequence).write(from, to, parts);
}

}  // namespace titan
