#pragma once

#include "ggml-backend.h"

namespace titan {

/// ggml's CPU kernels for `mul_mat_id` take one row at a time, while those for `mul_mat` take tiles of rows. This makes
/// a CPU back end compute the former as a `mul_mat` for each expert, where that is quicker. It may change low bits.
/// Its attention becomes `BlockedAttention`. Any other back end is left as it is.
void tileProducts(ggml_backend_t backend);

}  // namespace titan
