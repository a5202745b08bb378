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
constexpr int kMaxSegments = 16;
/// More than the indexes of a full graph take, with their padding.
constexpr size_t kIndexBytes = 64 << 10;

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

/// Enough for every result of a full graph at once.
size_t scratchBytes(const Layer& layer) {
  ggml_context_ptr owner = sketchPad(layer);
  ggml_context* ctx = owner.get();
  sketch(ctx, layer, kMaxGraphPairs);
  size_t bytes = kIndexBytes;
  for (ggml_tensor* node = ggml_get_first_tensor(ctx); node; node = ggml_get_next_tensor(ctx, node)) {
    if (node->ne[2] == kMaxGraphPairs && !node->view_src) bytes += ggml_nbytes(node);
  }
  return bytes;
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

Kernel::Kernel(ggml_backend_dev_t preferred, const std::vector<Layer>& layers, const CpuThreads& threads, bool tiled)
    : backend_(start(preferred, layers, threads)),
      graphs_(ggml_backend_get_default_buffer_type(backend_.get())),
      indexes_(device()),
      inputs_(device()),
      outputs_(device()) {
  if (tiled) tileProducts(backend_.get());
  if (isCpu(device())) return;
  // Growing a GPU's buffer is slow, and Mesa 22's lavapipe goes on using the one that was freed.
  size_t bytes = 0;
  for (const Layer& layer : layers) bytes = std::max(bytes, scratchBytes(layer));
  graphs_.reserve(bytes);
}

void Kernel::run(const Layer& layer, const Batch& batch, std::span<Task> tasks) {
  std::ranges::sort(tasks, [](const Task& a, const Task& b) {
    return a.place.bank == b.place.bank ? a.pairs[0] < b.pairs[0] : std::less<>()(a.place.bank, b.place.bank);
  });
  while (!tasks.empty()) {
    size_t count = 1;
    for (int pairs = int(tasks[0].pairs.size()), segments = 1; count < tasks.size(); count++) {
      pairs += int(tasks[count].pairs.size()), segments += tasks[count].place.bank != tasks[count - 1].place.bank;
      if (pairs > kMaxGraphPairs || segments > kMaxSegments) break;
    }
    runGraph(layer, batch, tasks.first(count));
    tasks = tasks.subspan(count);
  }
}

void Kernel::describe(const Layer& layer, const Batch& batch, std::span<const Task> tasks) {
  shape_.segments.clear(), order_.clear(), slots_.clear();
  uint32_t firstRow = 0;
  for (const Task& task : tasks) {
    uint32_t row = batch.pairs[task.pairs[0]].row;
    if (shape_.segments.empty() || shape_.segments.back().bank != task.place.bank) {
      shape_.segments.push_back({task.place.bank, 0, 1});
      firstRow = row;
    }
    Segment& segment = shape_.segments.back();
    segment.pairs += int(task.pairs.size());
    if (segment.rows > 1 || task.pairs.size() > 1 || row != firstRow) segment.rows = segment.pairs;
    order_.insert(order_.end(), task.pairs.begin(), task.pairs.end());
    slots_.resize(order_.size(), task.place.slot);
  }
  shape_.program = layer.program;
  shape_.gpu = batch.gpu ? *batch.gpu : GpuRows{};
  shape_.inPlace = shape_.gpu.weights.data && shape_.gpu.input.rows == 1 && shape_.segments[0].rows == 1 &&
                   size_t(shape_.segments[0].pairs) == batch.pairs.size();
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
    for (int r = 0; r < segment.rows; r++) control[at.rows + r] = int32_t(batch.pairs[order_[first + r]].row);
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
  const size_t stagedValues = std::max<size_t>(order_.size(), kMaxGraphPairs) * width;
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
    for (int r = 0; r < segment.rows; r++) {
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
