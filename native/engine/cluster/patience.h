#pragma once

#include <algorithm>

#include "block/layer.h"

namespace titan {

/// Decides how long to wait for one worker before giving its work to the next owner, and when to try it again.
class Patience {
 public:
  /// The longest that any call may take, hedged or not.
  static double deadlineMs(size_t pairs) { return 20'000 + 20 * double(pairs); }

  double hedgeAfterMs(Phase phase, size_t pairs) const {
    return std::min(kFloorMs + kSlack * usual_[int(phase)].expectedMs(pairs), deadlineMs(pairs));
  }

  bool isResting(double nowMs) const { return nowMs < restUntilMs_; }

  void answeredInTime(Phase phase, size_t pairs, double elapsedMs) {
    usual_[int(phase)].learn(pairs, elapsedMs);
    strikes_ = 0;
  }

  /// If waiting would have been as quick as the detour, that is this worker's pace. Otherwise it sits out a while.
  void answeredLate(Phase phase, size_t pairs, double elapsedMs, double detourMs, double nowMs) {
    if (elapsedMs <= detourMs) return answeredInTime(phase, pairs, elapsedMs);
    restUntilMs_ = nowMs + std::min(kFirstRestMs * (1 << strikes_), kMaxRestMs);
    strikes_ = std::min(strikes_ + 1, 10);
  }

 private:
  /// The floor is far above a healthy round trip, so that a busy machine's hiccup is not taken for a fault.
  static constexpr double kFloorMs = 250, kSlack = 4, kFirstRestMs = 500, kMaxRestMs = 30'000;

  /// A recent slow call: it jumps to a slower one, and drifts towards quicker ones.
  struct Usual {
    double ms = 0.5, pairs = 1;

    double expectedMs(size_t count) const { return ms * std::max(1.0, double(count) / pairs); }
    void learn(size_t count, double elapsedMs) {
      double weight = elapsedMs > expectedMs(count) ? 1 : 0.1;
      ms += weight * (elapsedMs - ms), pairs += weight * (double(count) - pairs);
    }
  };

  Usual usual_[2];
  double restUntilMs_ = 0;
  int strikes_ = 0;
};

}  // namespace titan
