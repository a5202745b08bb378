#include "model/draft-head.h"

#include <algorithm>

#include "backend/assertions.h"
#include "backend/ggml-log.h"
#include "base/error.h"
#include "llama-ext.h"
#include "llama-model.h"

namespace titan {
namespace {

/// These two heads always make this many guesses. coordinator/inference/speculation/draft-file.ts agrees.
constexpr int kEagleGuesses = 3, kFlashGuesses = 7;

common_speculative_type typeOf(const Model& model) {
  if (model.architecture() == "eagle3") return COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3;
  if (model.architecture() != "dflash") return COMMON_SPECULATIVE_TYPE_DRAFT_MTP;
  return model.get()->dspark_markov_w1 ? COMMON_SPECULATIVE_TYPE_DRAFT_DSPARK : COMMON_SPECULATIVE_TYPE_DRAFT_DFLASH;
}

}  // namespace

DraftHead::DraftHead(const Model& model, llama_context* target, const ContextOptions& limits, const CpuThreads& threads)
    : target_(target),
      limits_(limits),
      type_(typeOf(model)),
      lag_(type_ == COMMON_SPECULATIVE_TYPE_DRAFT_EAGLE3),
      unread_(limits.sequences) {
  const bool isMtp = type_ == COMMON_SPECULATIVE_TYPE_DRAFT_MTP, isFlash = !isMtp && !lag_;
  const int layers = llama_model_n_layer_nextn(model.get());
  const llama_model* targetModel = llama_get_model(target);
  context_ = model.makeDraftContext(limits, isFlash ? 1 + kFlashGuesses : 1, target);
  width_ = isMtp ? llama_model_n_embd_out(targetModel) : llama_model_n_embd(targetModel);
  batchTokens_ = std::min(llama_n_batch(context_.get()), llama_n_batch(target));
  repeats_ = isMtp && layers == 1;
  if (isMtp && int(width_) != llama_model_n_embd_out(model.get()))
    throw Error("invalid_input", "the draft head belongs to a model of another width");
  llama_attach_threadpool(context_.get(), threads.pool(), threads.pool());
  common_params_speculative params;
  params.types = {type_};
  params.draft.ctx_tgt = target, params.draft.ctx_dft = context_.get();
  params.draft.n_max = isMtp ? layers : isFlash ? kFlashGuesses : kEagleGuesses;
  params.draft.backend_sampling = !isFlash;
  CaughtAssertions assertions;
  drafter_.reset(common_speculative_init(params, limits.sequences));
  assertions.check();
}

std::vector<float*> DraftHead::rowBuffers() const {
  std::vector<float*> buffers;
  for (uint32_t block : limits_.keptInputs) buffers.push_back(llama_get_embeddings_layer_inp(target_, block));
  if (limits_.keepsRows) buffers.push_back(llama_get_embeddings_nextn(target_));
  return buffers;
}

void DraftHead::keep(int sequence, int position, std::span<const llama_token> tokens, int row) {
  Unread& unread = unread_[sequence];
  size_t kept = position - unread.position;
  if (kept > unread.tokens.size()) {
    // The sequence has gone back past all that waits, or was restored. The row before this token is not known.
    unread.position = position, kept = 0;
    common_speculative_set_state(drafter_.get(), sequence, std::vector<uint8_t>(width_ * sizeof(float)));
  }
  const std::vector<float*> buffers = rowBuffers();
  unread.tokens.resize(kept), unread.rows.resize(kept * buffers.size() * width_);
  unread.tokens.insert(unread.tokens.end(), tokens.begin(), tokens.end());
  for (size_t at = row; at < row + tokens.size(); at++) {
    for (float* rows : buffers) unread.rows.insert(unread.rows.end(), rows + at * width_, rows + (at + 1) * width_);
  }
}

void DraftHead::readFullBatches() {
  for (size_t sequence = 0; sequence < unread_.size(); sequence++) {
    if (unread_[sequence].tokens.size() >= batchTokens_) catchUp(int(sequence));
  }
}

/// llama.cpp takes no gap in a sequence's positions, so one that ends before `position` starts again there.
void DraftHead::forgetFrom(int sequence, int position) {
  llama_memory_t memory = llama_get_memory(context_.get());
  if (!llama_memory_seq_rm(memory, sequence, position, -1) ||
      llama_memory_seq_pos_max(memory, sequence) + 1 != position)
    llama_memory_seq_rm(memory, sequence, -1, -1);
}

void DraftHead::catchUp(int sequence) {
  Unread& unread = unread_[sequence];
  forgetFrom(sequence, unread.position);
  if (unread.tokens.empty()) return;
  const std::vector<float*> buffers = rowBuffers();
  const float* row = unread.rows.data();
  common_batch batch(context_.get());
  for (size_t start = 0; start < unread.tokens.size(); start += batchTokens_) {
    batch.clear();
    for (size_t at = start; at < std::min(start + batchTokens_, unread.tokens.size()); at++) {
      batch.add(unread.tokens[at], unread.position + int(at), sequence, false);
      for (float* rows : buffers) std::copy_n(std::exchange(row, row + width_), width_, rows + (at - start) * width_);
    }
    if (common_speculative_process(drafter_.get(), batch)) continue;
    // Its cells are full of sequences that the model has forgotten.
    llama_memory_clear(llama_get_memory(context_.get()), false);
    common_speculative_process(drafter_.get(), batch);
  }
  llama_synchronize(context_.get());
  takeGgmlErrors();
  unread = {unread.position + int(unread.tokens.size()) - lag_,
            {unread.tokens.end() - lag_, unread.tokens.end()},
            {unread.rows.end() - lag_ * buffers.size() * width_, unread.rows.end()}};
}

void DraftHead::copy(int from, int to) {
  llama_memory_t memory = llama_get_memory(context_.get());
  llama_memory_seq_rm(memory, to, -1, -1);
  llama_memory_seq_cp(memory, from, to, -1, -1);
  unread_[to] = unread_[from];
  std::vector<uint8_t> row;
  if (common_speculative_get_state(drafter_.get(), from, row)) common_speculative_set_state(drafter_.get(), to, row);
}

/// Adds to each draft that is not yet deep enough. The drafter's batch has the sequences in the order of their numbers.
void DraftHead::askOnce(const std::vector<Order>& orders, std::vector<llama_tokens>& drafts) {
  static const llama_tokens noPrompt;
  std::vector<llama_tokens> more(orders.size());
  std::map<int, size_t> asked;
  for (size_t at = 0; at < orders.size(); at++) {
    const auto& [sequence, position, last, depth] = orders[at];
    int done = int(drafts[at].size());
    if (done >= depth) continue;
    asked[sequence] = at;
    common_speculative_get_draft_params(drafter_.get(), sequence) = {
        true, depth - done, position + done, done ? drafts[at].back() : last, &noPrompt, &more[at]};
  }
  common_speculative_draft(drafter_.get());
  int place = 0;
  for (auto [sequence, at] : asked) {
    drafts[at].insert(drafts[at].end(), more[at].begin(), more[at].end());
    if (!repeats_ || more[at].empty()) continue;
    auto* row = reinterpret_cast<const uint8_t*>(llama_get_embeddings_nextn_ith(context_.get(), place++));
    common_speculative_set_state(drafter_.get(), sequence, {row, row + width_ * sizeof(float)});
  }
}

std::vector<llama_tokens> DraftHead::draft(const std::vector<Order>& orders) {
  std::vector<std::vector<uint8_t>> rows(orders.size());
  int deepest = 0;
  for (size_t at = 0; at < orders.size(); at++) {
    const Order& order = orders[at];
    if (size_t(order.sequence) >= unread_.size()) throw Error("invalid_input", "there is no sequence ", order.sequence);
    catchUp(order.sequence);
    forgetFrom(order.sequence, order.position - lag_);
    common_speculative_get_state(drafter_.get(), order.sequence, rows[at]);
    deepest = std::max(deepest, order.depth);
  }
  std::vector<llama_tokens> drafts(orders.size());
  for (int round = 0; round < (repeats_ ? deepest : 1); round++) askOnce(orders, drafts);
  for (size_t at = 0; at < orders.size(); at++) {
    forgetFrom(orders[at].sequence, orders[at].position - lag_);
    common_speculative_set_state(drafter_.get(), orders[at].sequence, rows[at]);
  }
  takeGgmlErrors();
  return drafts;
}

}  // namespace titan
