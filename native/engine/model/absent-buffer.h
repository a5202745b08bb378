#pragma once

#include <string>

#include "ggml-backend-impl.h"

namespace titan {

/// llama.cpp's loader looks tensors up by name to read them. With this in front, it skips them.
constexpr char kSkipMark = '~';

/// A buffer that stores nothing, and whose weights are never read from the file.
inline ggml_backend_buffer_i absentBuffer() {
  ggml_backend_buffer_i buffer{};
  buffer.get_base = [](auto) { return reinterpret_cast<void*>(0x1000); };  // never dereferenced
  buffer.clear = [](auto, auto) {};
  buffer.memset_tensor = [](auto, auto, auto, auto, auto) {};
  buffer.set_tensor = [](auto, auto, auto, auto, auto) {};
  buffer.init_tensor = [](auto, ggml_tensor* tensor) {
    bool stored = tensor->op == GGML_OP_NONE && !tensor->view_src;
    if (stored) ggml_set_name(tensor, (kSkipMark + std::string(tensor->name)).c_str());
    return GGML_STATUS_SUCCESS;
  };
  return buffer;
}

}  // namespace titan
