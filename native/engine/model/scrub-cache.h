#pragma once

#include "llama.h"

namespace titan {

/// Zeroes the NaNs that a failed GPU may have left in a context's cache. A cell that no sequence holds is only masked,
/// and a mask does not hide a NaN, so it would spoil every later answer. `device` is where the cache lies.
void scrubCache(llama_context* context, ggml_backend_dev_t device);

}  // namespace titan
