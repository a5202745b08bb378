#include "stage/cuts.h"

#include <algorithm>
#include <map>
#include <set>
#include <string_view>

#include "stage/graph-place.h"

namespace titan {

namespace {

int lastEmbeddingReader(ggml_cgraph* graph) {
  std::set<const ggml_tensor*> embeddings;
  int last = 0;
  for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
    const ggml_tensor* node = ggml_graph_node(graph, i);
    const char* table = node->op == GGML_OP_GET_ROWS ? node->src[0]->name : "";
    if (std::string_view(table + (table[0] == '~')) != "token_embd.weight" &&
        std::ranges::none_of(node->src, [&](const ggml_tensor* source) { return embeddings.contains(source); })) {
      continue;
    }
    int level = placeOf(node).level;
    if (level == GraphPlace::kInput) embeddings.insert(node);
    last = std::max(last, level);
  }
  return last;
}

}  // namespace

Cuts findCuts(ggml_cgraph* graph, int blockCount) {
  std::vector<std::string> refusals(blockCount + 1);
  auto refuseBetween = [&](int from, int to, const char* why, const ggml_tensor* tensor) {
    for (int cut = from + 1; cut <= std::min(to, blockCount); cut++) {
      if (refusals[cut].empty()) refusals[cut].append(why).append(tensor->name + (tensor->name[0] == '~'));
    }
  };
  /// The tensors that a later block reads, and the last block that does.
  std::map<uint64_t, std::pair<const ggml_tensor*, int>> crossing;

  for (int i = 0; i < ggml_graph_n_nodes(graph); i++) {
    const ggml_tensor* node = ggml_graph_node(graph, i);
    if (isViewOp(node)) continue;
    int level = placeOf(node).level;
    if (int target = node->view_src ? placeOf(node->view_src).level : level; target != GraphPlace::kInput) {
      refuseBetween(target, level, "a later layer writes into ", node->view_src ? node->view_src : node);
    }
    for (const ggml_tensor* source : node->src) {
      if (!source) continue;
      auto [from, key] = placeOf(source);
      if (from == GraphPlace::kInput || from == level) continue;
      if (const ggml_tensor* memory = source->view_src ? source->view_src : source;
          memory->op == GGML_OP_NONE && memory->buffer) {
        refuseBetween(from, level, "later layers share ", memory);
        continue;
      }
      auto& [first, lastReader] = crossing.try_emplace(key, source, level).first->second;
      if (first != source)
        refuseBetween(from, std::min(level, lastReader), "two of its tensors are both called ", source);
      lastReader = std::max(lastReader, level);
    }
  }

  Cuts cuts;
  cuts.lastEmbeddingReader = lastEmbeddingReader(graph);
  for (int cut = 1; cut <= blockCount; cut++) {
    if (refusals[cut].empty()) cuts.allowed.push_back(cut);
    if (cuts.refusal.empty()) cuts.refusal = refusals[cut];
  }
  return cuts;
}

}  // namespace titan
