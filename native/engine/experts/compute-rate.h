#pragma once

#include "block/layer.h"
#include "ggml-backend.h"

namespace titan {

struct ComputeRate {
  /// Bytes of weights that a second gets through, with one row for each expert.
  double decodeBytesPerSec;
  /// Bytes of weights times rows, with many rows for each expert.
  double prefillBytesPerSec;
};

/// Times the kernel on gated experts of the type and size of this down projection. Takes about half a second.
ComputeRate measureCompute(ggml_backend_dev_t device, int threads, const Part& down);

}  // namespace titan
