#include "model/block-graph.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>

#include "base/error.h"
#include "ggml-backend-impl.h"
#include "stage/graph-place.h"

namespace titan {

const char* const kAbsentBufferName = "TitanExperts";

namespace {

/// How far through a block a node is.
enum class Stage { Outside, Weights, Hidden, Output, Weighted };

/// Longer than any block. It bounds the walk back through the dense graph.
constexpr int kMaxDepth = 20;

Stage stageOf(const ggml_tensor* node, int depth = 0) {
  if (!node || depth > kMaxDepth) return Stage::Outside;
  auto source = [&](int i) { return stageOf(node->src[i], depth + 1); };
  auto only = [](Stage stage, Stage wanted) { return stage == wanted ? stage : Stage::Outside; };
  switch (node->op) {
    case GGML_OP_NONE:
      return isAbsentWeight(node) ? Stage::Weights : Stage::Outside;
    case GGML_OP_RESHAPE:
    case GGML_OP_REPEAT:
    case GGML_OP_GET_ROWS:
      return only(source(0), Stage::Weights);
    case GGML_OP_MUL_MAT_ID:
      if (!isAbsentWeight(node->src[0])) return Stage::Outside;
      return strstr(node->src[0]->name, "ffn_down_exps") ? Stage::Output : Stage::Hidden;
    case GGML_OP_ADD_ID:
      return isAbsentWeight(node->src[1]) ? source(0) : Stage::Outside;
    case GGML_OP_MUL: {
      Stage stage = source(0);
      if (stage != Stage::Output) return only(stage, Stage::Hidden);
      if (source(1) != Stage::Outside) return Stage::Output;
      return node->src[1]->ne[0] == 1 ? Stage::Weighted : Stage::Outside;
    }
    case GGML_OP_VIEW:
    case GGML_OP_GLU:
    case GGML_OP_UNARY:
    case GGML_OP_SQR:
    case GGML_OP_DIV:
    case GGML_OP_POOL_1D:
    case GGML_OP_LOG:
    case GGML_OP_CLAMP:
    case GGML_OP_SCALE:
      return only(source(0), Stage::Hidden);
    default:
      return Stage::Outside;
  }
}

class ProgramReader {
 public:
  ProgramReader(const BlockGraph& block, const std::function<uint32_t(const ggml_tensor*)>& partOf)
      : block_(block), partOf_(partOf) {}

  Program program{{Op::Input}};

  int read(const ggml_tensor* node) {
    if (node == block_.input) return 0;
    if (auto known = steps_.find(node); known != steps_.end()) return known->second;
    if (!belongsToBlock(node)) refuse(node);
    Step step = stepFor(node);
    program.push_back(step);
    return steps_[node] = int(program.size()) - 1;
  }

  bool hasRead(const ggml_tensor* node) const { return steps_.contains(node); }

  [[noreturn]] static void refuse(const ggml_tensor* node) {
    throw Error("unsupported", "it has an unexpected ", ggml_op_desc(node), " operation (", node->name, ")");
  }

 private:
  Step stepFor(const ggml_tensor* node) {
    auto param = [&](int i) { return std::bit_cast<float>(node->op_params[i]); };
    auto require = [&](bool condition) { condition ? void() : refuse(node); };
    const ggml_tensor *first = node->src[0], *second = node->src[1];
    switch (node->op) {
      case GGML_OP_MUL_MAT_ID:
        require(node->src[2] == block_.ids);
        return {Op::MatMul,
                read(second),
                -1,
                partOf_(first),
                float(ggml_prec_get_acc(node)),
                float(ggml_prec_get_src(node, 1))};
      case GGML_OP_ADD_ID:
        require(node->src[2] == block_.ids);
        return {Op::AddBias, read(first), -1, partOf_(second)};
      case GGML_OP_MUL: {
        if (stageOf(second) != Stage::Weights) return {Op::Product, read(first), read(second)};
        require(second->op == GGML_OP_GET_ROWS && second->src[1] == block_.ids && second->ne[0] == 1);
        while (second->op != GGML_OP_NONE) second = second->src[0];
        return {Op::ScaleBy, read(first), -1, partOf_(second)};
      }
      case GGML_OP_VIEW: {
        size_t half = first->nb[1] / 2;
        require(node->ne[0] * 2 == first->ne[0] && node->view_src == first && node->view_offs % half == 0);
        return {Op::Half, read(first), -1, uint32_t(node->view_offs / half)};
      }
      case GGML_OP_GLU:
        require(second && node->op_params[1] == 0);
        return {Op::Glu, read(first), read(second), uint32_t(ggml_get_glu_op(node)), param(2), param(3)};
      case GGML_OP_UNARY:
        return {Op::Unary, read(first), -1, uint32_t(ggml_get_unary_op(node))};
      case GGML_OP_SQR:
        return {Op::Square, read(first)};
      case GGML_OP_DIV:
        return {Op::Quotient, read(first), read(second)};
      case GGML_OP_POOL_1D:
        require(node->op_params[0] == GGML_OP_POOL_MAX && node->op_params[1] == first->ne[0] && node->ne[0] == 1);
        return {Op::Largest, read(first)};
      case GGML_OP_LOG:
        return {Op::Log, read(first)};
      case GGML_OP_CLAMP:
        return {Op::Clamp, read(first), -1, 0, param(0), param(1)};
      case GGML_OP_SCALE:
        return {Op::Affine, read(first), -1, 0, param(0), param(1)};
      default:
        refuse(node);
    }
  }

  const BlockGraph& block_;
  const std::function<uint32_t(const ggml_tensor*)>& partOf_;
  std::map<const ggml_tensor*, int> steps_;
};

}  // namespace

bool isAbsentWeight(const ggml_tensor* tensor) {
  return tensor && tensor->buffer && !tensor->view_src && ggml_backend_buffer_name(tensor->buffer) == kAbsentBufferName;
}

bool belongsToBlock(const ggml_tensor* node) { return stageOf(node) != Stage::Outside; }

BlockGraph findBlock(ggml_cgraph* split) {
  BlockGraph block{};
  for (int i = 0; i < ggml_graph_n_nodes(split); i++) {
    ggml_tensor* node = ggml_graph_node(split, i);
    if (!block.input && node->op == GGML_OP_MUL_MAT_ID) block.input = node->src[1], block.ids = node->src[2];
    if (!isViewOp(node)) block.output = node;
  }
  if (stageOf(block.output) == Stage::Weighted) block.weights = block.output->src[1];
  return block;
}

Program readProgram(ggml_cgraph* split, const std::function<uint32_t(const ggml_tensor*)>& partOf) {
  BlockGraph block = findBlock(split);
  if (!block.input || belongsToBlock(block.input) || stageOf(block.output) < Stage::Output) {
    throw Error("unsupported", "other operations come between its matrix products");
  }
  const int64_t k = block.ids->ne[0];
  bool plainShapes = block.input->type == GGML_TYPE_F32 && block.input->nb[0] == sizeof(float) &&
                     (block.input->ne[1] == 1 || block.input->ne[1] == k) && ggml_is_contiguous(block.output) &&
                     (!block.weights || (block.weights->type == GGML_TYPE_F32 && block.weights->ne[0] == 1 &&
                                         block.weights->ne[1] == k && block.weights->ne[2] == block.ids->ne[1]));
  if (!plainShapes) throw Error("unsupported", "its rows or routing weights have an unexpected shape");

  ProgramReader reader(block, partOf);
  reader.read(block.weights ? block.output->src[0] : block.output);
  for (int i = 0; i < ggml_graph_n_nodes(split); i++) {
    const ggml_tensor* node = ggml_graph_node(split, i);
    bool accounted = node == block.output || isViewOp(node) || reader.hasRead(node) || stageOf(node) == Stage::Weights;
    if (!accounted) ProgramReader::refuse(node);
  }
  return reader.program;
}

}  // namespace titan
