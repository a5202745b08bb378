// Usage: list-tensors LIBRARY_DIR METADATA.gguf [OPTIONAL_TENSOR...]
// Prints the name and shape of each tensor that llama.cpp requires of a model with that metadata,
// and of those optional ones that it would use.
#include <cstdio>
#include <set>
#include <string>

#include "ggml-backend.h"
#include "gguf.h"
#include "llama.h"

namespace {

using Names = std::set<std::string>;

void printTensor(ggml_tensor* tensor, void*) {
  std::printf("%s", tensor->name);
  for (int axis = 0; axis < ggml_n_dims(tensor); axis++) std::printf(" %lld", static_cast<long long>(tensor->ne[axis]));
  std::printf("\n");
}

/// llama.cpp logs the name of each tensor that matches an override.
void collectNames(ggml_log_level level, const char* text, void* names) {
  if (level == GGML_LOG_LEVEL_ERROR) std::fputs(text, stderr);
  char name[GGML_MAX_NAME];
  unsigned mebibytes;
  if (std::sscanf(text, "tensor %63s (%u MiB", name, &mebibytes) == 2) static_cast<Names*>(names)->insert(name);
}

bool build(const char* path, const Names& listed, llama_model_set_tensor_data_t onTensor) {
  gguf_context* metadata = gguf_init_from_file(path, {.no_alloc = true, .ctx = nullptr});
  if (!metadata) return false;
  for (const std::string& name : listed) {
    ggml_tensor placeholder{.type = GGML_TYPE_F32};
    gguf_add_tensor(metadata, ggml_set_name(&placeholder, name.c_str()));
  }
  ggml_backend_dev_t noGpus[] = {nullptr};
  llama_model_tensor_buft_override everything[] = {{".", ggml_backend_cpu_buffer_type()}, {}};
  llama_model_params params = llama_model_default_params();
  params.devices = noGpus;
  params.load_mtp = true;
  params.tensor_buft_overrides = everything;
  return llama_model_init_from_user(metadata, onTensor, nullptr, params) != nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) return 2;
  Names created;
  llama_log_set(collectNames, &created);
  ggml_backend_load_all_from_path(argv[1]);
  // A build succeeds only if it is given exactly the tensors that it creates. The first fails, but shows their names.
  build(argv[2], Names(argv + 3, argv + argc), [](ggml_tensor*, void*) {});
  return build(argv[2], Names(created), printTensor) ? 0 : 1;
}
