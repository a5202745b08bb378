#include "cluster/frame.h"

#include <algorithm>
#include <memory>

#include "block/program.h"

namespace titan {
namespace {

/// Keeps an exact reply within one gRPC message. Fast results are added up here, so there may be more of them, as far
/// as the cache can lend them memory.
constexpr size_t kMaxResultBytes = size_t{255} << 20;
/// A frame's rows are held once as floats, and several times over as messages on their way in and out.
constexpr size_t kRowCopies = 5;
/// What a frame may take without a loan. coordinator/placement/long-steps.ts counts on these two.
constexpr size_t kFreeBytes = size_t{64} << 20;

}  // namespace

std::vector<uint8_t> serveFrame(ExpertNode& node, const Frame& frame, const std::atomic<bool>& cancelled) {
  if (frame.pairs.empty())
    return node.run({frame.layer, frame.phase, nullptr, {}, {}}, frame.hints, cancelled), std::vector<uint8_t>();

  const size_t width = rowWidth(node.table().at(frame.layer)), rowBytes = encodedRowBytes(frame.codec, width);
  const size_t rowCount = frame.rows.size() / rowBytes, pairCount = frame.pairs.size();
  if (frame.rows.size() % rowBytes || rowCount > pairCount) {
    throw Error("invalid_input", frame.rows.size(), " bytes are not rows for ", pairCount, " pairs: a row of layer ",
                frame.layer, " has ", rowBytes, " bytes");
  }
  const size_t resultBytes = width * sizeof(float);
  if (pairCount * resultBytes > kMaxResultBytes) {
    size_t maxBytes =
        frame.codec == Codec::Fast ? std::max(kMaxResultBytes, node.status().arenaBytes) : kMaxResultBytes;
    if (pairCount * resultBytes > maxBytes) {
      throw Error("invalid_input", pairCount, " pairs are more than the ", maxBytes / resultBytes,
                  " that one frame may have");
    }
  }
  for (const Pair& pair : frame.pairs) {
    if (pair.row >= rowCount)
      throw Error("invalid_input", "row ", pair.row, " is out of range: the frame has ", rowCount);
  }

  const size_t workingBytes = (pairCount + kRowCopies * rowCount) * resultBytes;
  if (frame.phase == Phase::Decode) node.repay();
  if (workingBytes > kFreeBytes && frame.codec == Codec::Fast) node.borrow(workingBytes - kFreeBytes);

  std::vector<float> rows(rowCount * width);
  for (size_t r = 0; r < rowCount; r++) decodeRow(frame.codec, &frame.rows[r * rowBytes], width, &rows[r * width]);
  std::vector<uint8_t> reply(pairCount * width * sizeof(float));
  std::vector<float*> results(pairCount);
  for (size_t p = 0; p < pairCount; p++) results[p] = reinterpret_cast<float*>(reply.data()) + p * width;
  node.run({frame.layer, frame.phase, rows.data(), frame.pairs, results}, frame.hints, cancelled);
  if (frame.codec == Codec::Exact) return reply;

  std::vector<float>& sums = rows;
  std::ranges::fill(sums, 0.0f);
  for (size_t p = 0; p < pairCount; p++) {
    float* sum = &sums[frame.pairs[p].row * width];
    for (size_t i = 0; i < width; i++) sum[i] += results[p][i] * frame.pairs[p].weight;
  }
  reply = std::vector<uint8_t>(rowCount * rowBytes);
  for (size_t r = 0; r < rowCount; r++) encodeRow(frame.codec, &sums[r * width], width, &reply[r * rowBytes]);
  return reply;
}

}  // namespace titan
