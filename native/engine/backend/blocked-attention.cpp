#include "backend/blocked-attention.h"

#ifdef __x86_64__

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <span>

#include "ggml-impl.h"

#define AVX2 [[gnu::target("avx2,fma,f16c")]]

namespace titan {
namespace {

constexpr int kLanes = 8;
constexpr int kBlock = 32;
/// The vectors of a value that are summed side by side.
constexpr int kParts = 4;
constexpr int kMaxHeads = 256;
/// From here on, ggml has a tiled kernel of its own.
constexpr int kTiledTokens = 64;
/// With fewer there is little to gain, so stock's bits are kept.
constexpr int kMinPositions = 64;
constexpr ggml_fp16_t kHidden = 0xfc00;

/// The first `op_params` of ggml's attention.
struct Settings {
  float scale, maxBias, softcap;
  int32_t rest[3];
};

/// The `op_params` of a replaced node.
struct Replacement {
  ggml_custom_op_params custom;
  Settings settings;
};
static_assert(sizeof(Settings) == sizeof(ggml_custom_op_params) && sizeof(Replacement) <= GGML_MAX_OP_PARAMS);

template <typename Params>
Params paramsOf(const ggml_tensor* node) {
  Params params;
  memcpy(&params, node->op_params, sizeof params);
  return params;
}

template <typename Value>
Value* rowOf(const ggml_tensor* tensor, int64_t i1, int64_t i2, int64_t i3 = 0) {
  char* data = static_cast<char*>(tensor->data);
  return reinterpret_cast<Value*>(data + i1 * tensor->nb[1] + i2 * tensor->nb[2] + i3 * tensor->nb[3]);
}

/// Positions that a token sees. A short block is filled up with its first position, at a bias of minus infinity.
struct Block {
  int64_t positions[kBlock];
  ggml_fp16_t biases[kBlock];

  /// Takes those from the mask's column `next` on, and says whether there were any. `cells`, if there are any, give
  /// each column's place in the cache.
  bool gather(const ggml_fp16_t* mask, const int32_t* cells, int64_t& next, int64_t end) {
    int count = 0;
    for (; next < end && count < kBlock; next++) {
      if (mask[next] == kHidden) continue;
      positions[count] = cells ? cells[next] : next;
      biases[count++] = mask[next];
    }
    if (count == 0) return false;
    std::fill(positions + count, positions + kBlock, positions[0]);
    std::fill(biases + count, biases + kBlock, kHidden);
    return true;
  }
};

/// A head's softmax so far: its highest score, and the sum of its weights relative to that.
struct Softmax {
  float highest = -INFINITY, sum = 0;
};

AVX2 __m256 widen(const void* halves) { return _mm256_cvtph_ps(_mm_loadu_si128(static_cast<const __m128i*>(halves))); }

/// For values up to 0, as 2^n times a series in the remainder. What would be subnormal gives 0.
AVX2 __m256 exponential(__m256 x) {
  const __m256 powers = x * float(M_LOG2E), whole = _mm256_round_ps(powers, _MM_FROUND_TO_NEAREST_INT);
  const __m256 rest = (powers - whole) * float(M_LN2);
  __m256 series = _mm256_set1_ps(1.f / 720);
  for (float term : {1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f}) {
    series = _mm256_fmadd_ps(series, rest, _mm256_set1_ps(term));
  }
  const __m256 power = _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtps_epi32(whole + 127.f), 23));
  return _mm256_andnot_ps(_mm256_cmp_ps(whole, _mm256_set1_ps(-126), _CMP_LT_OQ), series * power);
}

/// A head's rows lie too far apart for the processor to foresee them.
void fetchAhead(const ggml_tensor* cache, const char* rows, const int64_t* positions) {
  constexpr size_t kLineBytes = 64;
  for (size_t at = 0; at < cache->ne[0] * sizeof(ggml_fp16_t); at += kLineBytes) {
    for (int i = 0; i < kLanes; i++) __builtin_prefetch(rows + positions[i] * cache->nb[1] + at);
  }
}

/// A query's products with the keys at eight positions.
AVX2 __m256 products(const float* query, const ggml_tensor* k, const char* keys, const int64_t* positions) {
  __m256 sums[kLanes] = {};
  for (int64_t at = 0; at < k->ne[0]; at += kLanes) {
    const __m256 part = _mm256_loadu_ps(query + at);
    for (int i = 0; i < kLanes; i++) {
      sums[i] = _mm256_fmadd_ps(part, widen(keys + positions[i] * k->nb[1] + at * sizeof(ggml_fp16_t)), sums[i]);
    }
  }
  const __m256 low = _mm256_hadd_ps(_mm256_hadd_ps(sums[0], sums[1]), _mm256_hadd_ps(sums[2], sums[3]));
  const __m256 high = _mm256_hadd_ps(_mm256_hadd_ps(sums[4], sums[5]), _mm256_hadd_ps(sums[6], sums[7]));
  return _mm256_permute2f128_ps(low, high, 0x20) + _mm256_permute2f128_ps(low, high, 0x31);
}

/// Turns a block's scores into weights. Returns the factor by which the earlier blocks' weights shrink.
AVX2 float weigh(float* scores, Softmax& softmax) {
  float highest = softmax.highest;
  for (int i = 0; i < kBlock; i++) highest = std::max(highest, scores[i]);
  const float shrink = highest == softmax.highest ? 1 : std::exp(softmax.highest - highest);
  __m256 sums = {};
  for (int i = 0; i < kBlock; i += kLanes) {
    const __m256 weights = exponential(_mm256_loadu_ps(scores + i) - highest);
    _mm256_storeu_ps(scores + i, weights);
    sums += weights;
  }
  softmax = {highest, softmax.sum * shrink};
  for (int i = 0; i < kLanes; i++) softmax.sum += sums[i];
  return shrink;
}

AVX2 void addValues(float* out, float shrink, const float* weights, const ggml_tensor* v, const char* values,
                    const Block& block) {
  for (int64_t at = 0; at < v->ne[0]; at += kParts * kLanes) {
    __m256 sums[kParts];
    for (int part = 0; part < kParts; part++) sums[part] = _mm256_loadu_ps(out + at + part * kLanes) * shrink;
    for (int i = 0; i < kBlock; i++) {
      const auto* row = reinterpret_cast<const ggml_fp16_t*>(values + block.positions[i] * v->nb[1]) + at;
      for (int part = 0; part < kParts; part++) {
        sums[part] = _mm256_fmadd_ps(_mm256_set1_ps(weights[i]), widen(row + part * kLanes), sums[part]);
      }
    }
    for (int part = 0; part < kParts; part++) _mm256_storeu_ps(out + at + part * kLanes, sums[part]);
  }
}

/// One token's heads from `first` up to `end`. Their bits depend neither on the other tokens nor on that range.
AVX2 void attendToken(const ggml_tensor* node, int64_t slice, int64_t token, int64_t first, int64_t end) {
  const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2], *mask = node->src[3],
                    *sinks = node->src[4];
  const int32_t* cells = node->src[5] ? rowOf<int32_t>(node->src[5], slice, 0) : nullptr;
  const float scale = paramsOf<Replacement>(node).settings.scale;
  auto sharedBy = [&](const ggml_tensor* cache, int64_t head) {
    return rowOf<char>(cache, 0, head / (q->ne[2] / cache->ne[2]));
  };
  Softmax softmax[kMaxHeads];
  for (int64_t head = first; head < end; head++) {
    std::fill_n(rowOf<float>(node, head, token, slice), v->ne[0], 0.f);
    // A sink is a position with a score and no value.
    if (sinks) softmax[head] = {static_cast<const float*>(sinks->data)[head], 1};
  }
  Block block;
  for (int64_t next = 0; block.gather(rowOf<ggml_fp16_t>(mask, token, 0, slice), cells, next, mask->ne[0]);) {
    const char* lastValues = nullptr;
    for (int64_t head = first; head < end; head++) {
      const char *keys = sharedBy(k, head), *values = sharedBy(v, head);
      const char* nextKeys = sharedBy(k, std::min(head + 1, end - 1));
      float scores[kBlock];
      for (int i = 0; i < kBlock; i += kLanes) {
        if (values != lastValues) fetchAhead(v, values, block.positions + i);
        if (nextKeys != keys) fetchAhead(k, nextKeys, block.positions + i);
        const __m256 dots = products(rowOf<float>(q, token, head, slice), k, keys, block.positions + i);
        _mm256_storeu_ps(scores + i, dots * scale + widen(block.biases + i));
      }
      const float shrink = weigh(scores, softmax[head]);
      addValues(rowOf<float>(node, head, token, slice), shrink, scores, v, values, block);
      lastValues = values;
    }
  }
  for (int64_t head = first; head < end; head++) {
    if (softmax[head].sum == 0) continue;
    for (float& value : std::span(rowOf<float>(node, head, token, slice), v->ne[0])) value /= softmax[head].sum;
  }
}

void attend(ggml_tensor* node, int thread, int threads, void*) {
  const int64_t* shape = node->src[0]->ne;
  // A step of several sequences may have a slice for each.
  for (int64_t slice = 0; slice < shape[3]; slice++) {
    for (int64_t token = 0; token < shape[1]; token++) {
      attendToken(node, slice, token, shape[2] * thread / threads, shape[2] * (thread + 1) / threads);
    }
  }
}

/// Whether the first token sees enough positions. A mask that the graph computes cannot be read yet.
bool seesEnough(const ggml_tensor* mask) {
  if (!mask || mask->op != GGML_OP_NONE || mask->type != GGML_TYPE_F16 || mask->ne[2] != 1) return false;
  const std::span biases(rowOf<ggml_fp16_t>(mask, 0, 0), mask->ne[0]);
  return mask->ne[0] - std::ranges::count(biases, kHidden) >= kMinPositions;
}

bool canReplace(const ggml_tensor* node) {
  if (node->op != GGML_OP_FLASH_ATTN_EXT) return false;
  const ggml_tensor *q = node->src[0], *k = node->src[1], *v = node->src[2];
  const auto settings = paramsOf<Settings>(node);
  return q->ne[1] < kTiledTokens && q->ne[2] <= kMaxHeads && k->ne[3] == 1 && q->type == GGML_TYPE_F32 &&
         k->type == GGML_TYPE_F16 && v->type == GGML_TYPE_F16 && k->ne[0] % kLanes == 0 &&
         v->ne[0] % (kParts * kLanes) == 0 && settings.maxBias == 0 && settings.softcap == 0 &&
         seesEnough(node->src[3]) && node->src[3]->ne[3] == q->ne[3];
}

}  // namespace

BlockedAttention::BlockedAttention(ggml_cgraph* graph) : graph_(graph) {
  // Every processor with these two has F16C as well.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return;
  for (ggml_tensor* node : std::span(graph->nodes, graph->n_nodes)) {
    if (!canReplace(node)) continue;
    const Replacement replacement{{attend, GGML_N_TASKS_MAX, nullptr}, paramsOf<Settings>(node)};
    node->op = GGML_OP_CUSTOM;
    memcpy(node->op_params, &replacement, sizeof replacement);
  }
}

// llama.cpp uses a graph again, and looks for its attention nodes.
BlockedAttention::~BlockedAttention() {
  for (ggml_tensor* node : std::span(graph_->nodes, graph_->n_nodes)) {
    const auto replacement = paramsOf<Replacement>(node);
    if (node->op != GGML_OP_CUSTOM || replacement.custom.fun != attend) continue;
    node->op = GGML_OP_FLASH_ATTN_EXT;
    memset(node->op_params, 0, sizeof replacement);
    memcpy(node->op_params, &replacement.settings, sizeof replacement.settings);
  }
}

}  // namespace titan

#else

titan::BlockedAttention::BlockedAttention(ggml_cgraph* graph) : graph_(graph) {}
titan::BlockedAttention::~BlockedAttention() = default;

#endif
