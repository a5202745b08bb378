#include "backend/tiled-products.h"

#include <algorithm>
#include <cstring>
#include <new>
#include <utility>
#include <vector>

#include "backend/blocked-attention.h"
#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "ggml-impl.h"

namespace titan {
namespace {

/// Those that gain from tiles even when they are not repacked.
constexpr ggml_type kTiledTypes[] = {GGML_TYPE_Q8_0, GGML_TYPE_Q4_0, GGML_TYPE_Q5_0, GGML_TYPE_IQ4_NL};
/// Keeps a product's rows in the processor's cache.
constexpr int kMaxRunRows = 128;
constexpr size_t kMaxTensorsPerRun = 11;

/// With fewer rows, tiles are the slower way. The K types' kernels, with their blocks of 256, need more.
int minRows(const ggml_tensor* weights) { return ggml_blck_size(weights->type) > 32 ? 16 : 8; }

using Compute = decltype(ggml_backend_i::graph_compute);

/// ggml's own function, which all CPU back ends share. The first call comes before that back end is changed.
Compute plainCompute(ggml_backend_t backend) {
  static const Compute compute = backend->iface.graph_compute;
  return compute;
}

bool canTile(const ggml_tensor* node) {
  if (node->op != GGML_OP_MUL_MAT_ID || !(node->flags & GGML_TENSOR_FLAG_COMPUTE)) return false;
  const ggml_tensor *weights = node->src[0], *input = node->src[1];
  if (node->ne[2] < minRows(weights)) return false;
  bool hasKernel = weights->extra ? strcmp(ggml_backend_buffer_name(weights->buffer), "CPU_REPACK") == 0
                                  : std::ranges::count(kTiledTypes, weights->type) > 0;
  return hasKernel && input->type == GGML_TYPE_F32 && ggml_is_contiguous(weights) && ggml_is_contiguous(input) &&
         ggml_is_contiguous(node);
}

/// One `mul_mat_id` as a graph that, run by run, gathers rows, multiplies them and scatters the results. An expert's
/// method depends only on its own number of rows, so its bits are the same whichever others are computed with it.
class TiledProduct {
 public:
  /// Null if no expert has enough rows. The graph is good until the next call.
  ggml_cgraph* build(const ggml_tensor* node) {
    if (!cutIntoRuns(node)) return nullptr;
    const ggml_tensor *weights = node->src[0], *input = node->src[1];
    const int64_t columns = weights->ne[0], width = weights->ne[1];
    const size_t tensors = kMaxTensorsPerRun * runs_.size() + 2;
    const size_t bytes = ggml_tensor_overhead() * tensors + ggml_graph_overhead_custom(tensors, false);
    context_.reset();
    context_.reset(ggml_init({bytes, atLeast(graphMemory_, bytes), true}));
    ggml_context* ctx = context_.get();
    ggml_cgraph* graph = ggml_new_graph_custom(ctx, tensors, false);
    float* scratch = atLeast(scratch_, kMaxRunRows * (columns + width));

    ggml_tensor* inputs = at(input->data, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, columns, ggml_nrows(input)));
    ggml_tensor* outputs = at(node->data, ggml_new_tensor_2d(ctx, GGML_TYPE_F32, width, ggml_nrows(node)));
    for (const Run& run : runs_) {
      ggml_tensor* rows = at(scratch, ggml_get_rows(ctx, inputs, indexes(sources_, run)));
      ggml_tensor* product = at(scratch + kMaxRunRows * columns, multiply(weights, rows, run));
      product = ggml_reshape_2d(ctx, product, width, run.count);
      ggml_build_forward_expand(graph, ggml_set_rows(ctx, outputs, product, indexes(targets_, run)));
    }
    return graph;
  }

 private:
  /// A range of the three lists below: rows of one expert if it is `tiled`, and else of any that have too few.
  struct Run {
    int32_t first, count;
    bool tiled;
  };

  template <typename Value>
  static Value* atLeast(std::vector<Value>& memory, size_t count) {
    if (memory.size() < count) memory.resize(count);
    return memory.data();
  }

  static ggml_tensor* at(void* data, ggml_tensor* tensor) { return tensor->data = data, tensor; }

  ggml_tensor* indexes(std::vector<int32_t>& list, const Run& run) {
    return at(&list[run.first], ggml_new_tensor_1d(context_.get(), GGML_TYPE_I32, run.count));
  }

  ggml_tensor* multiply(const ggml_tensor* weights, ggml_tensor* rows, const Run& run) {
    ggml_context* ctx = context_.get();
    ggml_tensor* matrices = ggml_new_tensor(ctx, weights->type, run.tiled ? 2 : 3, weights->ne);
    matrices->data = static_cast<char*>(weights->data) + (run.tiled ? experts_[run.first] * weights->nb[2] : 0);
    matrices->buffer = weights->buffer, matrices->extra = weights->extra;
    if (run.tiled) return ggml_mul_mat(ctx, matrices, rows);
    return ggml_mul_mat_id(ctx, matrices, ggml_reshape_3d(ctx, rows, rows->ne[0], 1, run.count),
                           ggml_reshape_2d(ctx, indexes(experts_, run), 1, run.count));
  }

  /// Whether any run is tiled.
  bool cutIntoRuns(const ggml_tensor* node) {
    const ggml_tensor* ids = node->src[2];
    const int32_t used = int32_t(ids->ne[0]), inputsEach = int32_t(node->src[1]->ne[1]);
    pairs_.clear(), runs_.clear(), experts_.clear(), sources_.clear(), targets_.clear();
    for (int32_t target = 0; target < used * ids->ne[1]; target++) {
      const char* id = static_cast<const char*>(ids->data) + target / used * ids->nb[1] + target % used * ids->nb[0];
      pairs_.emplace_back(*reinterpret_cast<const int32_t*>(id), target);
    }
    std::ranges::sort(pairs_);
    for (size_t first = 0, end = 0; first < pairs_.size(); first = end) {
      while (end < pairs_.size() && pairs_[end].first == pairs_[first].first) end++;
      const bool tiled = int(end - first) >= minRows(node->src[0]);
      for (size_t i = first; i < end; i++) {
        const auto [expert, target] = pairs_[i];
        if (i == 0 || runs_.back().count == kMaxRunRows || (i == first && (tiled || runs_.back().tiled))) {
          runs_.push_back({int32_t(i), 0, tiled});
        }
        runs_.back().count++;
        experts_.push_back(expert), targets_.push_back(target);
        sources_.push_back(target / used * inputsEach + target % used % inputsEach);
      }
    }
    return std::ranges::any_of(runs_, &Run::tiled);
  }

  /// An expert, and the row of the result that it makes.
  std::vector<std::pair<int32_t, int32_t>> pairs_;
  std::vector<Run> runs_;
  std::vector<int32_t> experts_, sources_, targets_;
  std::vector<float> scratch_;
  std::vector<std::byte> graphMemory_;
  ggml_context_ptr context_;
};

/// A run of a graph's nodes, as a graph that has no identity of its own. ggml does not export its function for this.
ggml_cgraph nodesOf(const ggml_cgraph* graph, int first, int end) {
  return {.n_nodes = end - first,
          .nodes = graph->nodes + first,
          .use_counts = graph->use_counts,
          .visited_hash_set = graph->visited_hash_set,
          .order = graph->order};
}

ggml_status computeTiled(ggml_backend_t backend, ggml_cgraph* graph) try {
  thread_local TiledProduct product;
  const BlockedAttention attention(graph);
  int done = 0;
  auto computeUpTo = [&](int end) {
    ggml_cgraph part = nodesOf(graph, std::exchange(done, end), end);
    return part.n_nodes > 0 ? plainCompute(backend)(backend, &part) : GGML_STATUS_SUCCESS;
  };
  for (int i = 0; i < graph->n_nodes; i++) {
    if (!canTile(graph->nodes[i])) continue;
    // The ids are among the earlier nodes' results.
    if (ggml_status status = computeUpTo(i); status != GGML_STATUS_SUCCESS) return status;
    ggml_cgraph* tiled = product.build(graph->nodes[i]);
    if (!tiled) continue;
    if (ggml_status status = plainCompute(backend)(backend, tiled); status != GGML_STATUS_SUCCESS) return status;
    done++;
  }
  return computeUpTo(graph->n_nodes);
} catch (const std::bad_alloc&) {
  return GGML_STATUS_ALLOC_FAILED;
}

}  // namespace

void tileProducts(ggml_backend_t backend) {
  if (strcmp(ggml_backend_name(backend), "CPU") != 0) return;
  plainCompute(backend);
  backend->iface.graph_compute = computeTiled;
}

}  // namespace titan
