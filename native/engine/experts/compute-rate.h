#pragma once

#include "ggml-backend.h"

namespace titan {

struct ComputeRate {
  /// Bytes of weights that a second gets through, with one row for each expert.
  double decodeBytesPerSec;
  /// Bytes of weights times rows, with many rows for each expert.
  double prefillBytesPerSec;
};

/// Times the kernel on Q8_0 experts that are too many for the processor's caches. Takes about half a second.
ComputeRate measureCompute(ggml_backend_dev_t device, int threads);

}  // namespace titan
