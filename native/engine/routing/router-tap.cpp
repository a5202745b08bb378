#include "routing/router-tap.h"

#include <cmath>
#include <cstdlib>
#include <string_view>

#include "backend/ggml-log.h"
#include "ggml-backend.h"

namespace titan {
namespace {

/// The name that `build_moe_ffn` gives the sorted experts, before the layer's number.
constexpr std::string_view kRankingName = "ffn_moe_argsort-";

/// Whether the scores are probabilities or the like, as opposed to logits or scores with a selection bias added.
bool isPositive(const ggml_tensor* scores) {
  return scores->op == GGML_OP_SOFT_MAX || scores->op == GGML_OP_SQRT ||
         (scores->op == GGML_OP_UNARY && ggml_get_unary_op(scores) == GGML_UNARY_OP_SIGMOID);
}

}  // namespace

bool RouterTap::callback(ggml_tensor* node, bool asking, void* tap) {
  auto& self = *static_cast<RouterTap*>(tap);
  bool ranks = node->op == GGML_OP_ARGSORT && std::string_view(node->name).starts_with(kRankingName);
  int layer = ranks ? std::atoi(node->name + kRankingName.size()) : -1;
  if (asking) return ranks && ggml_nelements(node) > 0 && self.wants && self.wants(layer);
  if (!hasGgmlErrors()) self.look(node, layer);
  return true;  // false would skip the rest of the graph without a word
}

void RouterTap::look(ggml_tensor* node, int layer) {
  const ggml_tensor* scores = node->src[0];
  if (scores->type != GGML_TYPE_F32 || !ggml_is_contiguous(scores) || !ggml_is_contiguous(node)) return;
  logits_.resize(ggml_nelements(node)), order_.resize(ggml_nelements(node));
  ggml_backend_tensor_get(scores, logits_.data(), 0, ggml_nbytes(scores));
  ggml_backend_tensor_get(node, order_.data(), 0, ggml_nbytes(node));
  bool positive = isPositive(scores);
  for (float& value : logits_) {
    if (positive) value = std::log(value);
    if (!std::isfinite(value)) value = -INFINITY;
  }
  if (onRanking({layer, size_t(node->ne[0]), logits_, order_})) {
    ggml_backend_tensor_set(node, order_.data(), 0, ggml_nbytes(node));
  }
}

}  // namespace titan
