#pragma once

#include <algorithm>

namespace titan {

/// Chooses how many guesses to follow in each layer, from the time that they saved and cost.
/// At zero it tries again now and then, each time after a longer rest.
class PrefetchWidth {
 public:
  static constexpr int kAdaptive = -1;

  /// `setting` is a fixed width or `kAdaptive`, which starts at `max`.
  PrefetchWidth(int setting, int max) : adaptive_(setting < 0), max_(max), width_(adaptive_ ? max : setting) {}

  int width() const { return width_; }

  /// Call it once for each layer of decoding, whatever the width.
  void record(double savedMs, double lostMs) {
    if (!adaptive_) return;
    savedMs_ += savedMs, lostMs_ += lostMs;
    if (++layers_ < (width_ > 0 ? kWindowLayers : restLayers_)) return;
    if (width_ == 0) {
      width_ = std::max(1, max_ / 2);
      restLayers_ = std::min(2 * restLayers_, kMaxRestLayers);
    } else if (lostMs_ > savedMs_) {
      width_ = lostMs_ > 2 * savedMs_ ? 0 : width_ / 2;
    } else if (savedMs_ > 2 * lostMs_) {
      width_ = std::min(width_ + 1, max_);
      restLayers_ = kMinRestLayers;
    }
    layers_ = 0, savedMs_ = lostMs_ = 0;
  }

 private:
  static constexpr int kWindowLayers = 48, kMinRestLayers = 8 * kWindowLayers, kMaxRestLayers = 128 * kWindowLayers;

  bool adaptive_;
  int max_, width_;
  int layers_ = 0, restLayers_ = kMinRestLayers;
  double savedMs_ = 0, lostMs_ = 0;
};

}  // namespace titan
