#pragma once

#include "model/model.h"
#include "speculative.h"

namespace titan {

/// Guesses a model's next tokens with an MTP layer, or an EAGLE3 or DFlash head, through llama.cpp's drafters.
///
/// A head reads each token together with some of the model's hidden rows for it. Those wait here until a guess is
/// wanted or a batch is full, so a head that is never asked costs little. Nothing here can fail a step or change an
/// answer: where the head loses track of a sequence, it goes on with less of its past.
class DraftHead {
 public:
  struct Order {
    int sequence, position;
    /// The token at `position`, which the model has yet to see.
    llama_token last;
    int depth;
  };

  /// `model` has the head. It is the target's own, or that of a file published beside it.
  DraftHead(const Model& model, llama_context* target, const ContextOptions& limits, const CpuThreads& threads);

  /// Takes the tokens that a sequence has kept of the step that has just run. The first was its token number `row`.
  void keep(int sequence, int position, std::span<const llama_token> tokens, int row);
  /// Call it once a step's tokens are all kept, since it overwrites the step's rows.
  void readFullBatches();
  /// One sequence has become a copy of another.
  void copy(int from, int to);
  /// At most `depth` guesses for each order.
  std::vector<llama_tokens> draft(const std::vector<Order>& orders);

 private:
  struct Unread {
    /// Of the first token.
    int position = 0;
    llama_tokens tokens;
    /// For each token, its row in each of `rowBuffers`.
    std::vector<float> rows;
  };

  /// Where a step of the target leaves the rows, and the drafter takes them from.
  std::vector<float*> rowBuffers() const;
  void catchUp(int sequence);
  void forgetFrom(int sequence, int position);
  void askOnce(const std::vector<Order>& orders, std::vector<llama_tokens>& drafts);

  llama_context* target_;
  ContextOptions limits_;
  common_speculative_type type_;
  llama_context_ptr context_;
  common_speculative_ptr drafter_;
  size_t width_, batchTokens_;
  /// One MTP layer goes on from its own row, a token at a time. Other heads make all their guesses at once.
  bool repeats_;
  /// EAGLE3 pairs a token's rows with the token after it, so the last one stays unread.
  int lag_;
  std::vector<Unread> unread_;
};

}  // namespace titan
