#include "model/step-memory.h"

#include "backend/assertions.h"
#include "backend/ggml-log.h"
#include "base/align.h"
#include "llama-context.h"

namespace titan {

void StepMemory::prepare(size_t tokens, llama_context* context, const Model& model, ExpertNode* lender) {
  if (loan_.fromTokens == 0) return;
  if (tokens > loan_.fromTokens) {
    if (tokens <= tokens_) return;
    const size_t wanted = std::min<size_t>(alignUp(tokens, 256), llama_n_batch(context));
    if (lender) lender->borrow((wanted - loan_.fromTokens) * loan_.bytesPerToken);
    return reserve(uint32_t(wanted), context);
  }
  if (tokens_ == loan_.fromTokens) return;
  reserve(loan_.fromTokens, context);
  if (model.experts()) model.experts()->releaseRows();
  if (model.boundary()) model.boundary()->release();
  if (lender) lender->repay();
}

/// llama.cpp has no call for this. It frees its buffers, and makes them anew for `n_ubatch` tokens, whenever a control
/// vector is set, even none. The KV cache is not touched, and only a sliding window's that is not of full size would
/// depend on `n_ubatch`.
void StepMemory::reserve(uint32_t tokens, llama_context* context) try {
  tokens_ = 0;
  const_cast<llama_cparams&>(context->get_cparams()).n_ubatch = tokens;
  llama_set_adapter_cvec(context, nullptr, 0, 0, 0, 0);
  CaughtAssertions assertions;
  context->sched_reserve();
  assertions.check();
  tokens_ = tokens;
} catch (const std::exception& error) {
  throw Error("resource_exhausted", "no memory for a step of ", tokens, " tokens: ", error.what(), " ",
              takeGgmlErrors());
}

}  // namespace titan
