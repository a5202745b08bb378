#pragma once

#include "experts/expert-node.h"
#include "model/model.h"

namespace titan {

/// Sizes llama.cpp's working memory to the step at hand. A long step borrows what it needs from the slot cache, which
/// gets it back at the next short one.
class StepMemory {
 public:
  explicit StepMemory(const ContextOptions& options) : loan_(options.loan), tokens_(options.loan.fromTokens) {}

  /// Call it before each step. `lender` is null where no layer is in slots: the plan has then left room.
  void prepare(size_t tokens, llama_context* context, const Model& model, ExpertNode* lender);

 private:
  void reserve(uint32_t tokens, llama_context* context);

  Loan loan_;
  /// The longest step that has its memory now, or 0 after a failure.
  uint32_t tokens_;
};

}  // namespace titan
