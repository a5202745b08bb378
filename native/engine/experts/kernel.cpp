#include "experts/kernel.h"

#include <algorithm>
#include <cstring>

#include "backend/devices.h"
#include "backend/ggml-log.h"
#include "backend/tiled-products.h"
#include "block/program.h"

namespace titan {
namespace {

/// Bounds scratch memory, and keeps a GPU's command buffers short enough for macOS not to kill them.
constexpr int kMaxGraphPairs = 512;
/// Where rows stay on the GPU, a graph may hold a usual step's whole block, as far as this much scratch memory goes.
/// coordinator/placement/admission.ts counts it.
constexpr int kMaxGpuPairs = 8192;
constexpr size_t kGpuScratchBytes = 72 << 20;
constexpr int kMaxSegments = 16;
/// More than the indexes of a full graph take, with their padding.
constexpr size_t kIndexBytes = 256 << 10;

/// From this many rows of slots on, Metal has kernels only for some numbers of columns. These are the ones that CUDA
/// has quick kernels for too. The limit holds on every back end, so that tests on Linux run the same paths.
constexpr int kManyRows = 32;
constexpr int kColumnCounts[] = {16, 10, 8, 6, 4, 2, 1};
/// The most pairs that a graph computes twice, to make its tables whole.
constexpr int kMaxRepeats = kMaxSegments * kColumnCounts[0];

bool hasKernels(int columns, int rows) { return rows < kManyRows || std::ranges::count(kColumnCounts, columns); }

int pairCount(std::span<const Task> tasks) {
  size_t pairs = 0;
  for (const Task& task : tasks) pairs += task.pairs.size();
  return int(pairs);
}

/// The most columns that leave a row for each pair of any one expert.
int columnsFor(std::span<const Task> tasks) {
  const int pairs = pairCount(tasks);
  int most = 0;
  for (const Task& task : tasks) most = std::max(most, int(task.pairs.size()));
  return *std::ranges::find_if(kColumnCounts, [&](int columns) {
    int rows = (pairs + columns - 1) / columns;
    return std::max(most, int(tasks.back().pairs.size()) + rows * columns - pairs) <= rows;
  });
}

ggml_context_ptr sketchPad(const Layer& layer) {
  size_t tensors = layer.program.size() * kMaxTensorsPerStep + layer.parts.size() + 2;
  return ggml_context_ptr(ggml_init({ggml_tensor_overhead() * tensors, nullptr, true}));
}

/// A layer's graph for this many pairs, on weights that have no memory.
ggml_tensor* sketch(ggml_context* ctx, const Layer& layer, int pairs) {
  std::vector<ggml_tensor*> parts;
  for (const Part& part : layer.parts) parts.push_back(ggml_new_tensor_3d(ctx, part.type, part.columns, part.rows, 2));
  return buildProgram(ctx, layer.program, parts, ggml_new_tensor_3d(ctx, GGML_TYPE_F32, rowWidth(layer), 1, pairs),
                      ggml_new_tensor_2d(ctx, GGML_TYPE_I32, 1, pairs));
}

/// Enough for every step's result at once. Rows that are gathered on a GPU give their place to the last of them.
size_t scratchBytesPerPair(const Layer& layer) {
  ggml_context_ptr owner = sketchPad(layer);
  ggml_context* ctx = owner.get();
  sketch(ctx, layer, kMaxGraphPairs);
  size_t bytes = 0;
  for (ggml_tensor* node = ggml_get_first_tensor(ctx); node; node = ggml_get_next_tensor(ctx, node)) {
    if (node->ne[2] == kMaxGraphPairs && !node->view_src && node->op != GGML_OP_NONE) bytes += ggml_nbytes(node);
  }
  return bytes / kMaxGraphPairs;
}

bool canRun(ggml_backend_dev_t device, const Layer& layer) {
  ggml_context_ptr owner = sketchPad(layer);
  ggml_context* ctx = owner.get();
  sketch(ctx, layer, 2);
  for (ggml_tensor* node = ggml_get_first_tensor(ctx); node; node = ggml_get_next_tensor(ctx, node)) {
    if (!ggml_backend_dev_supports_op(device, node)) return false;
  }
  return true;
}

ggml_backend_ptr start(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads) {
  bool capable = std::ranges::all_of(layers, [&](const Layer& layer) { return canRun(preferred, layer); });
  ggml_backend_dev_t device = capable ? preferred : findDevice("cpu");
  ggml_backend_ptr backend(ggml_backend_dev_init(device, nullptr));
  if (!backend) throw Error("unavailable", ggml_backend_dev_name(device), " did not start: ", takeGgmlErrors());
  if (isCpu(device)) threads.attachTo(backend.get());
  return backend;
}

}  // namespace

Kernel::Kernel(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads, bool tiled,
               bool gpuRows)
    : backend_(start(preferred, layers, threads)),
      graphs_(ggml_backend_get_default_buffer_type(backend_.get())),
      indexes_(device()),
      inputs_(device()),
      outputs_(device()),
      gpuPairs_(kMaxGraphPairs) {
  if (tiled) tileProducts(backend_.get());
  if (isCpu(device())) return;
  // Growing a GPU's buffer is slow, and Mesa 22's lavapipe goes on using the one that was freed.
  size_t pairBytes = 1, rowBytes = 0;
  for (const Layer& layer : layers) {
    pairBytes = std::max(pairBytes, scratchBytesPerPair(layer));
    rowBytes = std::max<size_t>(rowBytes, rowWidth(layer) * sizeof(float));
  }
  if (gpuRows) gpuPairs_ = int(std::clamp<size_t>(kGpuScratchBytes / pairBytes, kMaxGraphPairs, kMaxGpuPairs));
  graphs_.reserve(kIndexBytes + std::max((gpuPairs_ + kMaxRepeats) * pairBytes,
                                         (kMaxGraphPairs + kMaxRepeats) * (pairBytes + rowBytes)));
}

void Kernel::run(const Layer& layer, const Batch& batch, std::span<const Task> tasks) {
  const size_t maxPairs = batch.gpu ? gpuPairs_ : kMaxGraphPairs;
  sorted_.clear();
  for (const auto& [place, pairs] : tasks) {
    for (size_t parts = (pairs.size() + maxPairs - 1) / maxPairs, first = 0; parts > 0; parts--) {
      sorted_.push_back({place, pairs.subspan(first, (pairs.size() - first) / parts)});
      first += sorted_.back().pairs.size();
    }
  }
  std::ranges::sort(sorted_, [](const Task& a, const Task& b) {
    return a.place.bank == b.place.bank ? a.pairs[0] < b.pairs[0] : std::less<>()(a.place.bank, b.place.bank);
  });
  // Two parts of one expert have too many pairs to share a graph.
  for (tasks = sorted_; !tasks.empty();) {
    size_t count = 1;
    for (size_t pairs = tasks[0].pairs.size(), segments = 1; count < tasks.size(); count++) {
      pairs += tasks[count].pairs.size(), segments += tasks[count].place.bank != tasks[count - 1].place.bank;
      if (pairs > maxPairs || segments > kMaxSegments) break;
    }
    runGraph(layer, batch, tasks.first(count));
    tasks = tasks.subspan(count);
  }
}

void Kernel::describe(const Layer& layer, const Batch& batch, std::span<const Task> tasks) {
  shape_.segments.clear(), order_.clear(), slots_.clear();
  shape_.program = layer.program;
  shape_.gpu = batch.gpu ? *batch.gpu : GpuRows{};
  shape_.inPlace = describeInPlace(batch, tasks);
  for (size_t first = 0, end = 0; !shape_.inPlace && first < tasks.size(); first = end) {
    while (end < tasks.size() && tasks[end].place.bank == tasks[first].place.bank) end++;
    addSegment(batch, tasks.subspan(first, end - first));
  }
}

/// The shape that llama.cpp itself would compute, if the whole block is in one bank.
bool Kernel::describeInPlace(const Batch& batch, std::span<const Task> tasks) {
  if (!shape_.gpu.weights.data || tasks.front().place.bank != tasks.back().place.bank) return false;
  const int tokens = int(shape_.gpu.input.rows), pairs = int(batch.pairs.size());
  if (pairCount(tasks) != pairs || !hasKernels(pairs / tokens, tokens)) return false;
  for (const Task& task : tasks) {
    // A router may choose an expert twice only if its scores are not numbers.
    auto sameRow = [&](int a, int b) { return batch.pairs[a].row == batch.pairs[b].row; };
    if (std::ranges::adjacent_find(task.pairs, sameRow) != task.pairs.end()) return false;
  }
  shape_.segments.push_back({tasks[0].place.bank, pairs, tokens, tokens});
  order_.resize(pairs), slots_.resize(pairs);
  for (const Task& task : tasks) {
    for (int pair : task.pairs) order_[pair] = pair, slots_[pair] = task.place.slot;
  }
  return true;
}

/// A GPU's kernels go through the table's rows once for each slot, so it gets as few rows as can be. The table is
/// filled column by column, which keeps an expert's pairs in different rows. The last pair is repeated to make it
/// whole.
void Kernel::addSegment(const Batch& batch, std::span<const Task> tasks) {
  const int pairs = pairCount(tasks);
  const uint32_t firstRow = batch.pairs[tasks[0].pairs[0]].row;
  const bool oneRow = std::ranges::all_of(
      tasks, [&](const Task& task) { return task.pairs.size() == 1 && batch.pairs[task.pairs[0]].row == firstRow; });
  const int columns = oneRow ? pairs : isCpu(device()) ? 1 : columnsFor(tasks);
  const int rows = (pairs + columns - 1) / columns;
  shape_.segments.push_back({tasks[0].place.bank, rows * columns, rows, oneRow ? 1 : rows * columns});

  const size_t first = order_.size();
  order_.resize(first + rows * columns, tasks.back().pairs.back());
  slots_.resize(order_.size(), tasks.back().place.slot);
  int filled = 0;
  for (const Task& task : tasks) {
    for (int pair : task.pairs) {
      size_t at = first + filled % rows * columns + filled / rows;
      order_[at] = pair, slots_[at] = task.place.slot, filled++;
    }
  }
}

/// Copies through pinned memory are queued with the graph, so that the whole call waits for the GPU only once.
void Kernel::upload(ggml_tensor* tensor, const void* data) {
  indexes_.isPinned() ? ggml_backend_tensor_set_async(backend_.get(), tensor, data, 0, ggml_nbytes(tensor))
                      : ggml_backend_tensor_set(tensor, data, 0, ggml_nbytes(tensor));
}

void Kernel::download(const ggml_tensor* tensor, void* data) {
  if (indexes_.isPinned()) return ggml_backend_tensor_get_async(backend_.get(), tensor, data, 0, ggml_nbytes(tensor));
  ggml_backend_synchronize(backend_.get());
  ggml_backend_tensor_get(tensor, data, 0, ggml_nbytes(tensor));
}

void Kernel::sendIndexes(const ExpertGraph& graph, const Batch& batch) {
  int32_t* control = indexes_.room<int32_t>(ggml_nelements(graph.control));
  size_t first = 0;
  for (size_t i = 0; i < graph.ports.size(); first += shape_.segments[i++].pairs) {
    const Segment& segment = shape_.segments[i];
    const ExpertGraph::Ports& at = graph.ports[i];
    std::copy_n(&slots_[first], segment.pairs, control + at.slots);
    std::copy_n(&order_[first], segment.pairs, control + at.places);
    for (int r = 0; r < segment.inputs; r++) control[at.rows + r] = int32_t(batch.pairs[order_[first + r]].row);
  }
  upload(graph.control, control);
}

void Kernel::runGraph(const Layer& layer, const Batch& batch, std::span<const Task> tasks) {
  const size_t width = rowWidth(layer), rowBytes = width * sizeof(float);
  describe(layer, batch, tasks);
  const ExpertGraph& graph = graphs_.get(shape_, int64_t(width));
  // The CPU's tensors are filled and read in place. A GPU's pass through host memory, unless the rows are there
  // already.
  const bool staged = !batch.gpu && !isCpu(device());
  const size_t stagedValues = (kMaxGraphPairs + kMaxRepeats) * width;
  float* inputs = staged ? inputs_.room<float>(stagedValues) : nullptr;
  float* outputs = staged ? outputs_.room<float>(stagedValues) : nullptr;
  auto forHostSegments = [&](auto visit) {
    for (size_t i = 0, first = 0; !batch.gpu && i < graph.ports.size(); first += shape_.segments[i++].pairs) {
      visit(shape_.segments[i], graph.ports[i], first);
    }
  };

  sendIndexes(graph, batch);
  forHostSegments([&](const Segment& segment, const ExpertGraph::Ports& at, size_t first) {
    float* rows = staged ? inputs + first * width : static_cast<float*>(at.input->data);
    for (int r = 0; r < segment.inputs; r++) {
      memcpy(rows + r * width, batch.rows + batch.pairs[order_[first + r]].row * width, rowBytes);
    }
    if (staged) upload(at.input, rows);
  });

  ggml_status status = ggml_backend_graph_compute_async(backend_.get(), graph.graph);
  forHostSegments([&](const Segment&, const ExpertGraph::Ports& at, size_t first) {
    if (staged) download(at.output, outputs + first * width);
  });
  ggml_backend_synchronize(backend_.get());
  if (std::string errors = takeGgmlErrors(); status != GGML_STATUS_SUCCESS || !errors.empty()) {
    throw Error("internal", ggml_backend_name(backend_.get()), " failed in layer ", layer.index, ": ",
                errors.empty() ? ggml_status_to_string(status) : errors);
  }

  forHostSegments([&](const Segment& segment, const ExpertGraph::Ports& at, size_t first) {
    const float* rows = staged ? outputs + first * width : static_cast<const float*>(at.output->data);
    for (int p = 0; p < segment.pairs; p++) memcpy(batch.results[order_[first + p]], rows + p * width, rowBytes);
  });
}

}  // namespace titan
