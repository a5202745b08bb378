#include "experts/compute-rate.h"

#include <algorithm>
#include <numeric>

#include "base/clock.h"
#include "experts/kernel.h"

namespace titan {
namespace {

constexpr int kWidth = 1024, kHidden = 768, kSlots = 48, kUsed = 8, kPrefillRows = 32;
constexpr double kMeasureMs = 150;

Layer swigluLayer() {
  Part in{GGML_TYPE_Q8_0, kWidth, kHidden}, out{GGML_TYPE_Q8_0, kHidden, kWidth};
  Program program{{Op::Input},
                  {Op::MatMul, 0, -1, 0},
                  {Op::MatMul, 0, -1, 1},
                  {Op::Glu, 1, 2, GGML_GLU_OP_SWIGLU},
                  {Op::MatMul, 3, -1, 2}};
  return {0, kSlots, kUsed, {in, in, out}, program, {}};
}

double bytesPerSec(Kernel& kernel, const Layer& layer, const Bank& bank, int rows) {
  std::vector<float> input(rows * kWidth, 0.5f), output(kUsed * rows * kWidth);
  std::vector<Pair> pairs;
  std::vector<float*> results;
  for (int i = 0; i < kUsed * rows; i++)
    pairs.push_back({uint32_t(i % rows), 0, 1}), results.push_back(&output[i * kWidth]);
  std::vector<int> order(pairs.size());
  std::iota(order.begin(), order.end(), 0);

  std::vector<double> samplesMs;
  for (double spentMs = 0; spentMs < kMeasureMs || samplesMs.size() < 3; spentMs += samplesMs.back()) {
    std::vector<Task> tasks;
    for (int e = 0; e < kUsed; e++) {
      tasks.push_back({{&bank, int((samplesMs.size() * kUsed + e) % kSlots)}, {&order[e * rows], size_t(rows)}});
    }
    double startMs = nowMs();
    kernel.run(layer, {0, Phase::Decode, input.data(), pairs, results}, tasks);
    samplesMs.push_back(nowMs() - startMs);
  }
  std::ranges::sort(samplesMs);
  return double(layer.expertBytes() * pairs.size()) / samplesMs[samplesMs.size() / 2] * 1000;
}

}  // namespace

ComputeRate measureCompute(ggml_backend_dev_t device, int threadCount) {
  Layer layer = swigluLayer();
  CpuThreads threads(threadCount, false);
  Kernel kernel(device, {layer}, threads);
  Bank bank(kernel.device(), layer.parts, kSlots);
  // Untouched memory is one shared page of zeros, which would fit any cache. This byte makes small, finite weights.
  std::vector<std::byte> weights(layer.parts[0].bytes(), std::byte{0x11});
  for (int i = 0; i < 3 * kSlots; i++) bank.write(i % 3, i / 3, 0, weights.data(), weights.size());
  return {bytesPerSec(kernel, layer, bank, 1), bytesPerSec(kernel, layer, bank, kPrefillRows)};
}

}  // namespace titan
