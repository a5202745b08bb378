#include "stage/graph-place.h"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <string_view>

#include "ggml-backend.h"

namespace titan {
namespace {

/// Of the weights outside the blocks, every stage has the first kind and llama.cpp keeps the second with block 0.
/// Any other belongs to the head, even `token_embd_norm`, which is what LFM2 calls its last norm.
constexpr std::string_view kInputWeights[] = {"token_embd.", "token_types", "position_", "per_layer_token_", "rope_"};
constexpr std::string_view kFirstBlockWeights[] = {"per_layer_model_", "per_layer_proj_"};

constexpr int kLevelBits = 16;

uint64_t mix(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  return hash ^ hash >> 29;
}

int numberIn(std::string_view digits) {
  int number;
  auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  bool whole = error == std::errc() && end == digits.data() + digits.size();
  return whole && number >= 0 && number < GraphPlace::kHead ? number : GraphPlace::kInput;
}

int numberAfterLast(std::string_view name, std::string_view mark) {
  size_t at = name.rfind(mark);
  return at == name.npos ? GraphPlace::kInput : numberIn(name.substr(at + mark.size()));
}

/// Weights are named "blk.12.*" and caches "*_l12". A mark in front means that the loader was to skip them.
GraphPlace placeOfLeaf(const ggml_tensor* leaf) {
  std::string_view name = leaf->name + (leaf->name[0] == '~');
  if (name.starts_with("blk.")) return {numberIn(name.substr(4, name.find('.', 4) - 4)), 0};
  if (!leaf->buffer || leaf->flags & GGML_TENSOR_FLAG_INPUT) return {GraphPlace::kInput, 0};
  // A cache's rotation matrices lie in a buffer of weights.
  if (name.starts_with("cache_") || ggml_backend_buffer_get_usage(leaf->buffer) != GGML_BACKEND_BUFFER_USAGE_WEIGHTS) {
    return {numberAfterLast(name, "_l"), 0};
  }
  auto startsName = [&](std::string_view start) { return name.starts_with(start); };
  if (std::ranges::any_of(kFirstBlockWeights, startsName)) return {0, 0};
  return {std::ranges::any_of(kInputWeights, startsName) ? GraphPlace::kInput : GraphPlace::kHead, 0};
}

/// A tensor that llama.cpp has named is known by that name, and any other by what it is made from.
GraphPlace placeOfNode(const ggml_tensor* node) {
  bool view = isViewOp(node);
  std::string_view name = node->name;
  bool named = !view && !name.empty() && name[0] != ' ' && !name.starts_with("node_") && !name.starts_with("leaf_");
  GraphPlace place{view ? GraphPlace::kInput : levelInName(node),
                   mix(mix(node->op, node->ne[0]), view ? node->view_offs : 0)};
  for (const ggml_tensor* source : node->src) {
    if (!source || source == node) continue;
    GraphPlace from = placeOf(source);
    place.level = std::max(place.level, from.level);
    if (!named) place.key = mix(place.key, from.key);
  }
  if (named) {
    for (char letter : name) place.key = mix(place.key, uint8_t(letter));
  }
  return place;
}

}  // namespace

bool isViewOp(const ggml_tensor* node) {
  return node->op == GGML_OP_VIEW || node->op == GGML_OP_RESHAPE || node->op == GGML_OP_PERMUTE ||
         node->op == GGML_OP_TRANSPOSE;
}

int levelInName(const ggml_tensor* node) {
  std::string_view name = node->name;
  return numberAfterLast(name.substr(0, name.find(' ')), "-");
}

// Graphs reuse each other's addresses, and nothing announces a new one, so a table of answers would go stale.
// A tensor's padding is zero whenever ggml makes it, and so holds the answer instead.
GraphPlace placeOf(const ggml_tensor* tensor) {
  if (tensor->op == GGML_OP_NONE) return placeOfLeaf(tensor);
  uint64_t known;
  static_assert(sizeof known == sizeof tensor->padding);
  memcpy(&known, tensor->padding, sizeof known);
  if (!known) {
    GraphPlace place = placeOfNode(tensor);
    known = place.key << kLevelBits | uint64_t(place.level + 2);
    memcpy(const_cast<ggml_tensor*>(tensor)->padding, &known, sizeof known);
  }
  return {int(known & ((1 << kLevelBits) - 1)) - 2, known};
}

}  // namespace titan
