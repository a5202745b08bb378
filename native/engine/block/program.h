#pragma once

#include <span>

#include "block/layer.h"

namespace titan {

constexpr int kMaxSteps = 32;
/// The most ggml tensors that `buildProgram` makes for one step.
constexpr int kMaxTensorsPerStep = 5;

/// Throws unless ggml can run the layer: ggml itself aborts the process on a bad shape or type.
void validateLayer(const Layer& layer);

/// The width of the rows that a valid layer takes and gives.
int64_t rowWidth(const Layer& layer);

/// Builds a valid layer's maths. `parts` are [columns, rows, slots], `input` is [width, 1, n] and `slots` is [k, n].
ggml_tensor* buildProgram(ggml_context* ctx, const Program& program, std::span<ggml_tensor* const> parts,
                          ggml_tensor* input, ggml_tensor* slots);

}  // namespace titan
