#include "model/expert-device.h"

#include <cstring>
#include <mutex>

#include "model/absent-buffer.h"
#include "model/block-graph.h"

namespace titan {
namespace {

template <typename Value>
const Value* element(const ggml_tensor* tensor, int64_t i0, int64_t i1, int64_t i2) {
  size_t offset = i0 * tensor->nb[0] + i1 * tensor->nb[1] + i2 * tensor->nb[2];
  return reinterpret_cast<const Value*>(static_cast<const char*>(tensor->data) + offset);
}

/// A regular expression for exactly these layers' expert tensors: `ffn_norm_exps` is no expert.
std::string patternFor(const std::map<std::string, ExpertDevice::Tensor>& tensors) {
  std::string layers;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.part == 0) layers.append(layers.empty() ? "" : "|").append(std::to_string(tensor.layer));
  }
  return "^blk\\.(" + layers + ")\\.ffn_(gate|up|down|gate_up)_exps\\.(weight|bias|scale)$";
}

}  // namespace

/// ggml's registry is global and permanent, so all models share one device. Each has its own buffer type.
ggml_backend_dev_t ExpertDevice::registeredDevice() {
  static ggml_backend_device device{};
  static ggml_backend_reg registry{GGML_BACKEND_API_VERSION, {}, nullptr};
  static std::once_flag once;
  std::call_once(once, [] {
    auto name = [](auto) { return kAbsentBufferName; };
    ggml_backend_device_i& i = device.iface;
    i.get_name = i.get_description = name;
    i.get_memory = [](auto, size_t* free, size_t* total) { *free = *total = 0; };
    i.get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_ACCEL; };
    i.get_props = [](auto, ggml_backend_dev_props* props) {
      *props = {};
      props->name = props->description = kAbsentBufferName, props->type = GGML_BACKEND_DEVICE_TYPE_ACCEL;
    };
    i.get_buffer_type = [](auto) { return ggml_backend_cpu_buffer_type(); };  // rows stay in host memory
    i.supports_buft = [](auto self, auto type) { return type->device == self || ggml_backend_buft_is_host(type); };
    i.supports_op = [](auto, const ggml_tensor* node) { return belongsToBlock(node); };
    i.init_backend = [](auto self, auto) {
      static ggml_guid guid = {'t', 'i', 't', 'a', 'n'};
      auto* backend = new ggml_backend{&guid, {}, self, nullptr};
      backend->iface.get_name = [](auto) { return kAbsentBufferName; };
      backend->iface.free = [](ggml_backend_t freed) { delete freed; };
      backend->iface.graph_optimize = [](auto, ggml_cgraph* split, auto) { inspect(split); };
      backend->iface.graph_compute = [](auto, ggml_cgraph* split) { return compute(split); };
      return backend;
    };
    registry.iface = {name, [](auto) -> size_t { return 1; }, [](auto, auto) { return &device; }, nullptr};
    device.reg = &registry;
    ggml_backend_register(&registry);
  });
  return &device;
}

ExpertDevice::ExpertDevice(std::map<std::string, Tensor> tensors)
    : tensors_(std::move(tensors)), pattern_(patternFor(tensors_)) {
  bufferType_.device = registeredDevice();
  bufferType_.context = this;
  bufferType_.iface.get_name = [](auto) { return kAbsentBufferName; };
  bufferType_.iface.get_alignment = [](auto) -> size_t { return 32; };
  bufferType_.iface.alloc_buffer = [](auto type, size_t size) {
    return ggml_backend_buffer_init(type, absentBuffer(), nullptr, size);
  };
  overrides_[0] = {pattern_.c_str(), &bufferType_};
}

const ExpertDevice::Tensor& ExpertDevice::describe(const ggml_tensor* weights) const {
  return tensors_.at(weights->name + (weights->name[0] == kSkipMark));
}

ExpertDevice* ExpertDevice::ownerOf(ggml_cgraph* split, const Tensor** first) {
  for (int i = 0; i < ggml_graph_n_nodes(split); i++) {
    for (const ggml_tensor* source : ggml_graph_node(split, i)->src) {
      if (!isAbsentWeight(source)) continue;
      auto* owner = static_cast<ExpertDevice*>(source->buffer->buft->context);
      *first = &owner->describe(source);
      return owner;
    }
  }
  return nullptr;
}

/// ggml calls this for every split of every new graph, first when the context is made.
void ExpertDevice::inspect(ggml_cgraph* split) {
  const Tensor* first;
  ExpertDevice* owner = ownerOf(split, &first);
  if (!owner) return;
  try {
    owner->programs_[first->layer] = readProgram(split, [&](const ggml_tensor* weights) {
      const Tensor& tensor = owner->describe(weights);
      if (tensor.layer != first->layer) throw Error("unsupported", "it shares tensors with layer ", tensor.layer);
      return tensor.part;
    });
  } catch (const std::exception& error) {
    owner->refusals_.emplace(first->layer, error.what());
  }
}

const Program& ExpertDevice::programOf(int layer) const {
  auto refusal = refusals_.find(layer);
  if (refusal == refusals_.end() && programs_.contains(layer)) return programs_.at(layer);
  throw Error("unsupported", "the expert block of layer ", layer, " cannot be sharded: ",
              refusal == refusals_.end() ? "llama.cpp does not run it as a block of experts" : refusal->second);
}

ggml_status ExpertDevice::compute(ggml_cgraph* split) {
  const Tensor* first;
  ExpertDevice* self = ownerOf(split, &first);
  if (!self) return GGML_STATUS_FAILED;
  try {
    self->programOf(first->layer);
    BlockGraph graph = findBlock(split);
    // With no outputs wanted from a chunk, its last layer has no rows.
    if (ggml_nelements(graph.output) == 0) return GGML_STATUS_SUCCESS;

    // Copy everything first: the allocator may have given the output the memory of an input.
    const int64_t width = graph.input->ne[0], rowsPerToken = graph.input->ne[1], k = graph.ids->ne[0];
    self->rows_.clear(), self->pairs_.clear();
    for (int64_t token = 0; token < graph.ids->ne[1]; token++) {
      for (int64_t r = 0; r < rowsPerToken; r++) {
        const float* row = element<float>(graph.input, 0, r, token);
        self->rows_.insert(self->rows_.end(), row, row + width);
      }
      for (int64_t j = 0; j < k; j++) {
        self->pairs_.push_back({uint32_t(token * rowsPerToken + j % rowsPerToken),
                                *element<uint32_t>(graph.ids, j, token, 0),
                                graph.weights ? *element<float>(graph.weights, 0, j, token) : 1.0f});
      }
    }
    self->serve({first->layer, self->rows_.data(), self->pairs_, graph.weights != nullptr,
                 static_cast<float*>(graph.output->data)});
    return GGML_STATUS_SUCCESS;
  } catch (...) {
    self->failure_ = std::current_exception();
    return GGML_STATUS_FAILED;
  }
}

}  // namespace titan
