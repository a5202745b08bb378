#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ggml.h"

namespace titan {

/// One expert's slice of a weight, bias (one row) or scale (one value) tensor.
struct Part {
  ggml_type type;
  int64_t columns, rows;

  size_t bytes() const { return ggml_row_size(type, columns) * rows; }
  bool operator==(const Part&) const = default;
};

/// The numbers are part of the wire protocol.
enum class Op : uint32_t {
  Input = 0,    // the token's row
  MatMul = 1,   // part `arg` times a, with the ggml_prec alpha for its sums and beta for a
  AddBias = 2,  // a plus part `arg`
  ScaleBy = 3,  // a times the single value of part `arg`
  Half = 4,     // the first (`arg` 0) or second half of a
  Glu = 5,      // the ggml_glu_op `arg` of gate a and value b, with parameters alpha and beta
  Unary = 6,    // the ggml_unary_op `arg` of a
  Square = 7,
  Clamp = 8,      // a, held between alpha and beta
  Affine = 9,     // a * alpha + beta
  Product = 10,   // a * b, where b may be a single value
  Quotient = 11,  // a / b, likewise
  Largest = 12,   // the largest value of a
  Log = 13,
};

struct Step {
  Op op;
  /// Earlier steps whose results this one reads.
  int a = -1, b = -1;
  uint32_t arg = 0;
  float alpha = 0, beta = 0;

  bool operator==(const Step&) const = default;
};

/// An expert's maths as data, so that the coordinator and the workers share one implementation of every form.
/// Step 0 is the input, and the last step gives the output.
using Program = std::vector<Step>;

/// One layer's routed experts, as a node sees them.
struct Layer {
  int index, expertCount, expertsUsed;
  std::vector<Part> parts;
  Program program;
  /// The experts that this node expects to compute. They size its cache.
  std::vector<int> owned;

  size_t expertBytes() const {
    size_t bytes = 0;
    for (const Part& part : parts) bytes += part.bytes();
    return bytes;
  }
};

/// One row for one expert. The layout is part of the wire protocol.
struct Pair {
  uint32_t row, expert;
  float weight;
};

enum class Phase { Prefill, Decode };

}  // namespace titan
