#pragma once

#include <algorithm>

#include "backend/ggml-log.h"
#include "base/error.h"
#include "ggml-cpp.h"

namespace titan {

/// Host memory for copies to and from a device. It is pinned where the device has memory of its own, which makes those
/// copies several times quicker, and lets them be queued.
class HostBuffer {
 public:
  explicit HostBuffer(ggml_backend_dev_t device) : pinned_(ggml_backend_dev_host_buffer_type(device)) {}

  bool isPinned() const { return pinned_; }

  /// Room for `count` values. If it has to grow, what it held is lost.
  template <typename Value>
  Value* room(size_t count) {
    size_t bytes = std::max(count * sizeof(Value), kMinBytes);
    if (!buffer_ || ggml_backend_buffer_get_size(buffer_.get()) < bytes) {
      buffer_.reset();
      buffer_.reset(ggml_backend_buft_alloc_buffer(pinned_ ? pinned_ : ggml_backend_cpu_buffer_type(), bytes));
      if (!buffer_) throw Error("resource_exhausted", "no memory for ", bytes, " bytes of rows: ", takeGgmlErrors());
    }
    return static_cast<Value*>(ggml_backend_buffer_get_base(buffer_.get()));
  }

  void release() { buffer_.reset(); }

 private:
  static constexpr size_t kMinBytes = 1 << 20;
  ggml_backend_buffer_type_t pinned_;
  ggml_backend_buffer_ptr buffer_;
};

}  // namespace titan
