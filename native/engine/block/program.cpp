#include "block/program.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace titan {
namespace {

// Each is several times what any published model has.
constexpr int64_t kMaxSide = 1 << 18;
constexpr int64_t kMaxPartValues = int64_t{1} << 30;
constexpr int kMaxExperts = 4096, kMaxLayerIndex = 4095;
constexpr size_t kMaxParts = 16;

constexpr uint32_t kUnaryOps[] = {GGML_UNARY_OP_SILU,    GGML_UNARY_OP_GELU, GGML_UNARY_OP_RELU, GGML_UNARY_OP_TANH,
                                  GGML_UNARY_OP_SIGMOID, GGML_UNARY_OP_ABS,  GGML_UNARY_OP_CEIL, GGML_UNARY_OP_EXP};
constexpr int kPrecisions[] = {GGML_PREC_UNDEFINED, GGML_PREC_F32, GGML_PREC_BF16,
                               GGML_PREC_F16,       GGML_PREC_Q8,  GGML_PREC_Q4};

bool isPrecision(float value) {
  return std::ranges::any_of(kPrecisions, [&](int known) { return float(known) == value; });
}

bool isValid(const Part& part) {
  if (uint32_t(part.type) >= GGML_TYPE_COUNT) return false;
  const ggml_type_traits* traits = ggml_get_type_traits(part.type);
  bool holdsWeights = part.type == GGML_TYPE_F32 || traits->to_float;
  return holdsWeights && traits->blck_size > 0 && part.columns >= 1 && part.columns <= kMaxSide && part.rows >= 1 &&
         part.rows <= kMaxSide && part.columns * part.rows <= kMaxPartValues && part.columns % traits->blck_size == 0;
}

/// The width of the step's result, or 0 if the step is not valid.
int64_t widthOf(const Step& step, const Layer& layer, const std::vector<int64_t>& widths) {
  auto operand = [&](int index) { return index >= 0 && size_t(index) < widths.size() ? widths[index] : 0; };
  int64_t a = operand(step.a);
  if (!a) return 0;
  // Only a matrix product spreads one input row over a token's experts.
  if ((step.a == 0 && step.op != Op::MatMul) || step.b == 0) return 0;
  // A half is a strided view, which these cannot read.
  constexpr Op kNeedContiguous[] = {Op::MatMul, Op::Affine, Op::Largest, Op::Log};
  if (std::ranges::count(kNeedContiguous, step.op) && layer.program[step.a].op == Op::Half) return 0;
  const Part* part = step.arg < layer.parts.size() ? &layer.parts[step.arg] : nullptr;
  switch (step.op) {
    case Op::MatMul:
      return part && part->columns == a && isPrecision(step.alpha) && isPrecision(step.beta) ? part->rows : 0;
    case Op::AddBias:
      return part && *part == Part{GGML_TYPE_F32, a, 1} ? a : 0;
    case Op::ScaleBy:
      return part && *part == Part{GGML_TYPE_F32, 1, 1} ? a : 0;
    case Op::Half:
      return step.arg <= 1 && a % 2 == 0 ? a / 2 : 0;
    case Op::Glu:
      return step.arg < GGML_GLU_OP_COUNT && operand(step.b) == a ? a : 0;
    case Op::Product:
    case Op::Quotient:
      return operand(step.b) == a || operand(step.b) == 1 ? a : 0;
    case Op::Largest:
      return 1;
    case Op::Unary:
      return std::ranges::count(kUnaryOps, step.arg) ? a : 0;
    case Op::Square:
    case Op::Log:
    case Op::Clamp:
    case Op::Affine:
      return a;
    default:
      return 0;
  }
}

}  // namespace

int64_t rowWidth(const Layer& layer) { return layer.parts[layer.program[1].arg].columns; }

void validateLayer(const Layer& layer) {
  auto refuse = [&](auto... why) {
    throw Error("unsupported", "the expert block of layer ", layer.index, " ", why...);
  };
  if (layer.index < 0 || layer.index > kMaxLayerIndex) refuse("is past layer ", kMaxLayerIndex);
  if (layer.expertsUsed < 1 || layer.expertsUsed > layer.expertCount || layer.expertCount > kMaxExperts) {
    refuse("uses ", layer.expertsUsed, " of ", layer.expertCount, " experts; the limit is ", kMaxExperts);
  }
  for (int expert : layer.owned) {
    if (expert < 0 || expert >= layer.expertCount) refuse("has no expert ", expert);
  }
  if (layer.parts.size() > kMaxParts) refuse("has more than ", kMaxParts, " tensors");
  for (const Part& part : layer.parts) {
    if (!isValid(part)) refuse("has a ", part.columns, " x ", part.rows, " tensor of type ", int(part.type));
  }
  const Program& program = layer.program;
  if (program.size() < 2 || program.size() > kMaxSteps) refuse("has ", program.size(), " steps");
  if (program[0].op != Op::Input || program[1].op != Op::MatMul || program[1].arg >= layer.parts.size()) {
    refuse("does not start with a matrix product");
  }
  std::vector<int64_t> widths{rowWidth(layer)};
  for (size_t i = 1; i < program.size(); i++) {
    widths.push_back(widthOf(program[i], layer, widths));
    if (!widths.back()) refuse("has an operation that Titan cannot run (step ", i, ", op ", int(program[i].op), ")");
  }
  if (widths.back() != widths.front() || program.back().op == Op::Half) refuse("changes the width of its rows");
}

ggml_tensor* buildProgram(ggml_context* ctx, const Program& program, std::span<ggml_tensor* const> parts,
                          ggml_tensor* input, ggml_tensor* slots) {
  ggml_tensor* values[kMaxSteps] = {input};
  auto table = [&](uint32_t part) { return ggml_reshape_2d(ctx, parts[part], parts[part]->ne[0], parts[part]->ne[2]); };
  auto build = [&](const Step& step) -> ggml_tensor* {
    ggml_tensor* a = values[step.a];
    switch (step.op) {
      case Op::MatMul: {
        ggml_tensor* product = ggml_mul_mat_id(ctx, parts[step.arg], a, slots);
        ggml_prec_set_acc(product, ggml_prec(int(step.alpha)));
        ggml_prec_set_src(product, ggml_prec(int(step.beta)), 1);
        return product;
      }
      case Op::AddBias:
        return ggml_add_id(ctx, a, table(step.arg), slots);
      case Op::ScaleBy: {
        ggml_tensor* scales = ggml_get_rows(ctx, table(step.arg), ggml_reshape_1d(ctx, slots, ggml_nelements(slots)));
        return ggml_mul(ctx, a, ggml_reshape_3d(ctx, scales, 1, slots->ne[0], slots->ne[1]));
      }
      case Op::Half:
        return ggml_view_3d(ctx, a, a->ne[0] / 2, a->ne[1], a->ne[2], a->nb[1], a->nb[2],
                            step.arg * (a->ne[0] / 2) * a->nb[0]);
      case Op::Glu: {
        ggml_tensor* result = ggml_glu_split(ctx, a, values[step.b], ggml_glu_op(step.arg));
        memcpy(&result->op_params[2], &step.alpha, sizeof(float));
        memcpy(&result->op_params[3], &step.beta, sizeof(float));
        return result;
      }
      case Op::Unary:
        return ggml_unary(ctx, a, ggml_unary_op(step.arg));
      case Op::Square:
        return ggml_sqr(ctx, a);
      case Op::Clamp:
        return ggml_clamp(ctx, a, step.alpha, step.beta);
      case Op::Affine:
        return ggml_scale_bias(ctx, a, step.alpha, step.beta);
      case Op::Quotient:
        return ggml_div(ctx, a, values[step.b]);
      case Op::Largest:
        return ggml_pool_1d(ctx, a, GGML_OP_POOL_MAX, int(a->ne[0]), int(a->ne[0]), 0);
      case Op::Log:
        return ggml_log(ctx, a);
      default:
        return ggml_mul(ctx, a, values[step.b]);
    }
  };
  for (size_t i = 1; i < program.size(); i++) values[i] = build(program[i]);
  return values[program.size() - 1];
}

}  // namespace titan
