#pragma once

#include <memory>
#include <vector>

#include "experts/batch.h"

namespace titan {

/// The pairs of one bank within one graph, as a table of slots for `mul_mat_id` with `pairs / rows` columns. ggml
/// allows no slot twice in a row of it.
struct Segment {
  const Bank* bank;
  int pairs, rows;
  /// The rows of input: one for each row of the table, or one for each pair.
  int inputs;

  bool operator==(const Segment&) const = default;
};

/// All that a graph depends on. Which slots and rows it uses is data, so one graph serves many layers and tokens.
struct GraphShape {
  std::vector<Segment> segments;
  /// Empty if the rows come from the host.
  GpuRows gpu;
  Program program;
  /// A block whose pairs are all in one segment, a token to a row. It needs no gathering or scattering on a GPU.
  bool inPlace = false;

  bool operator==(const GraphShape&) const = default;
};

/// A ggml graph that runs a program on some slots.
class ExpertGraph {
 public:
  /// Where one segment's numbers start in `control`: for each pair its slot and its place in the batch, and for each of
  /// the segment's inputs its row in the batch. The last two are read only if the rows are on a GPU.
  struct Ports {
    size_t slots, places, rows;
    /// Only for rows from the host.
    ggml_tensor *input, *output;
  };

  /// Replaces the graph. It has no memory yet.
  void build(const GraphShape& shape, int64_t width);

  ggml_cgraph* graph = nullptr;
  /// All indexes in one tensor, so that they reach a GPU in one copy.
  ggml_tensor* control = nullptr;
  std::vector<Ports> ports;

 private:
  ggml_tensor* indexes(size_t first, int64_t columns, int64_t rows = 1) const;
  ggml_tensor* alias(const GpuSpan& span, int64_t width) const;
  ggml_tensor* addOnGpu(const GraphShape& shape, const Segment& segment, const Ports& at, int64_t width) const;

  std::unique_ptr<std::byte[]> memory_;
  size_t memoryBytes_ = 0;
  ggml_context_ptr context_;
};

/// Keeps the graphs of recent shapes. That saves building them, and lets CUDA replay a graph with one launch.
class GraphCache {
 public:
  explicit GraphCache(ggml_backend_buffer_type_t memory) : allocator_(ggml_gallocr_new(memory)) {}

  /// Makes the scratch memory, which all graphs share, at least this large.
  void reserve(size_t bytes);
  /// Call it when a bank is freed: another may get its address.
  void clear() { entries_.clear(), large_.shape.segments.clear(); }
  /// A graph that is ready to run, until the next call.
  const ExpertGraph& get(const GraphShape& shape, int64_t width);

 private:
  struct Entry {
    /// It has no segments while the graph is unusable.
    GraphShape shape;
    ExpertGraph graph;
    uint64_t lastUse = 0;
  };

  Entry& vacancyFor(const GraphShape& shape);

  ggml_gallocr_ptr allocator_;
  std::vector<Entry> entries_;
  /// A prompt's graphs never recur, so they take turns here and leave those of decoding alone.
  Entry large_;
  uint64_t uses_ = 0;
};

}  // namespace titan
