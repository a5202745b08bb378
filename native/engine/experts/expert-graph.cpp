#include "experts/expert-graph.h"

#include <algorithm>
#include <utility>

#include "backend/ggml-log.h"
#include "base/align.h"
#include "block/program.h"

namespace titan {
namespace {

/// Vulkan drivers may want a tensor to start at a multiple of 256 bytes.
constexpr size_t kIndexAlignment = 256 / sizeof(int32_t);
/// Those that a segment has besides its program's.
constexpr size_t kMaxOwnTensors = 20;
constexpr size_t kMaxCachedGraphs = 128;
constexpr int kMaxCachedPairs = 128;

}  // namespace

ggml_tensor* ExpertGraph::indexes(size_t first, int64_t columns, int64_t rows) const {
  return ggml_view_2d(context_.get(), control, columns, rows, columns * sizeof(int32_t), first * sizeof(int32_t));
}

ggml_tensor* ExpertGraph::alias(const GpuSpan& span, int64_t width) const {
  ggml_tensor* tensor = ggml_new_tensor_2d(context_.get(), GGML_TYPE_F32, width, span.rows);
  tensor->buffer = span.buffer, tensor->data = span.data;
  return tensor;
}

ggml_tensor* ExpertGraph::addOnGpu(const GraphShape& shape, const Segment& segment, const Ports& at,
                                   int64_t width) const {
  ggml_context* ctx = context_.get();
  const auto& [input, weights, output] = shape.gpu;
  ggml_tensor* rows = alias(input, width);
  if (!shape.inPlace && (input.rows > 1 || segment.inputs > 1)) {
    rows = ggml_get_rows(ctx, rows, indexes(at.rows, segment.inputs));
  }
  rows = ggml_reshape_3d(ctx, rows, width, segment.inputs / segment.rows, segment.rows);
  ggml_tensor* slots = indexes(at.slots, segment.pairs / segment.rows, segment.rows);
  ggml_tensor* results = buildProgram(ctx, shape.program, segment.bank->tensors(), rows, slots);
  if (shape.inPlace) {
    results = ggml_mul(ctx, results, ggml_reshape_3d(ctx, alias(weights, 1), 1, results->ne[1], segment.rows));
    results->buffer = output.buffer, results->data = output.data;
    return results;
  }
  ggml_tensor* places = indexes(at.places, segment.pairs);
  results = ggml_reshape_2d(ctx, results, width, segment.pairs);
  if (weights.data) results = ggml_mul(ctx, results, ggml_get_rows(ctx, alias(weights, 1), places));
  return ggml_set_rows(ctx, alias(output, width), results, places);
}

void ExpertGraph::build(const GraphShape& shape, int64_t width) {
  size_t tensors = shape.segments.size() * (shape.program.size() * kMaxTensorsPerStep + kMaxOwnTensors);
  size_t bytes = ggml_tensor_overhead() * tensors + ggml_graph_overhead_custom(tensors, false);
  context_.reset();
  if (bytes > memoryBytes_) memory_.reset(new std::byte[bytes]), memoryBytes_ = bytes;
  context_.reset(ggml_init({memoryBytes_, memory_.get(), true}));
  ggml_context* ctx = context_.get();
  graph = ggml_new_graph_custom(ctx, tensors, false);

  size_t count = 0;
  auto take = [&](int indexes) { return std::exchange(count, count + alignUp(indexes, kIndexAlignment)); };
  ports.clear();
  for (const Segment& segment : shape.segments) {
    ports.push_back({take(segment.pairs), take(segment.pairs), take(segment.inputs), nullptr, nullptr});
  }
  control = ggml_new_tensor_1d(ctx, GGML_TYPE_I32, int64_t(count));
  ggml_set_input(control);

  for (size_t i = 0; i < ports.size(); i++) {
    const Segment& segment = shape.segments[i];
    Ports& at = ports[i];
    if (shape.gpu.input.data) {
      ggml_build_forward_expand(graph, addOnGpu(shape, segment, at, width));
      continue;
    }
    at.input = ggml_new_tensor_3d(ctx, GGML_TYPE_F32, width, segment.inputs / segment.rows, segment.rows);
    at.output = buildProgram(ctx, shape.program, segment.bank->tensors(), at.input,
                             indexes(at.slots, segment.pairs / segment.rows, segment.rows));
    ggml_set_input(at.input), ggml_set_output(at.output);
    ggml_build_forward_expand(graph, at.output);
  }
}

void GraphCache::reserve(size_t bytes) {
  ggml_context_ptr owner(ggml_init({2 * ggml_tensor_overhead() + ggml_graph_overhead_custom(2, false), nullptr, true}));
  ggml_cgraph* graph = ggml_new_graph_custom(owner.get(), 2, false);
  ggml_tensor* room = ggml_new_tensor_1d(owner.get(), GGML_TYPE_F32, int64_t(bytes / sizeof(float)) + 1);
  ggml_build_forward_expand(graph, ggml_sqr_inplace(owner.get(), room));
  clear();
  if (!ggml_gallocr_reserve(allocator_.get(), graph)) {
    throw Error("resource_exhausted", "no memory to compute experts: ", takeGgmlErrors());
  }
}

GraphCache::Entry& GraphCache::vacancyFor(const GraphShape& shape) {
  int pairs = 0;
  for (const Segment& segment : shape.segments) pairs += segment.pairs;
  if (pairs > kMaxCachedPairs) return large_;
  if (entries_.size() < kMaxCachedGraphs) return entries_.emplace_back();
  return *std::ranges::min_element(entries_, {}, &Entry::lastUse);
}

const ExpertGraph& GraphCache::get(const GraphShape& shape, int64_t width) {
  if (auto found = std::ranges::find(entries_, shape, &Entry::shape); found != entries_.end()) {
    found->lastUse = ++uses_;
    return found->graph;
  }
  Entry& entry = vacancyFor(shape);
  entry.shape.segments.clear();
  entry.graph.build(shape, width);
  size_t scratchBytes = ggml_gallocr_get_buffer_size(allocator_.get(), 0);
  // Without the first call, ggml would reuse the last layout for any graph with as many tensors.
  bool placed = ggml_gallocr_reserve(allocator_.get(), entry.graph.graph) &&
                ggml_gallocr_alloc_graph(allocator_.get(), entry.graph.graph);
  // If the scratch memory has grown, it has moved.
  if (!placed || ggml_gallocr_get_buffer_size(allocator_.get(), 0) != scratchBytes) {
    for (Entry& other : entries_) other.shape.segments.clear(), other.lastUse = 0;
  }
  if (!placed) throw Error("resource_exhausted", "no memory to compute experts: ", takeGgmlErrors());
  entry.shape = shape, entry.lastUse = ++uses_;
  return entry.graph;
}

}  // namespace titan
