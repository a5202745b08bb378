#include "cache/policy.h"

#include <bit>
#include <cmath>
#include <cstdint>

namespace titan {
namespace {

/// A use count that halves every few tokens. Plain LRU thrashes below one token's experts, and plain LFU
/// clings to an old topic.
///
/// Each use adds 2^(token / half-life), so the order of sums does not change as time passes. A sum m x 2^e, with m
/// from 1 to 2, is kept as e + m - 1: that has the same order, never overflows, and needs no logarithm.
class DecayedFrequency : public Policy {
 public:
  explicit DecayedFrequency(int keyCount) : priority_(keyCount, kNever) {}

  double use(ExpertKey key, double token) override {
    if (token != token_) {
      token_ = token, exponent_ = int64_t(token / kHalfLifeTokens);
      weight_ = std::exp2(token / kHalfLifeTokens - double(exponent_));
    }
    double& priority = priority_[key];
    int64_t exponent = int64_t(priority), shift = exponent - exponent_;
    if (shift > kNegligible) return priority;
    double earlier =
        shift < -kNegligible ? 0 : (1 + priority - double(exponent)) * std::bit_cast<double>(kOne + shift * kUnit);
    return priority = double(exponent_) + double(std::bit_cast<int64_t>(earlier + weight_) - kOne) / kUnit;
  }

 private:
  static constexpr double kHalfLifeTokens = 8, kNever = -1000;
  /// A double's bits for 1, and for one step of its exponent.
  static constexpr int64_t kUnit = int64_t{1} << 52, kOne = 1023 * kUnit, kNegligible = 60;
  std::vector<double> priority_;
  double token_ = 0, weight_ = 1;
  int64_t exponent_ = 0;
};

class LeastRecentlyUsed : public Policy {
 public:
  double use(ExpertKey, double) override { return ++uses_; }

 private:
  double uses_ = 0;
};

/// Counts outlive eviction. Of two equal counts, the older use goes first.
class LeastFrequentlyUsed : public Policy {
 public:
  explicit LeastFrequentlyUsed(int keyCount) : counts_(keyCount) {}
  double use(ExpertKey key, double token) override { return ++counts_[key] + token / (token + 1e6); }

 private:
  std::vector<double> counts_;
};

}  // namespace

std::unique_ptr<Policy> makePolicy(const std::string& name, int keyCount) {
  if (name == "decay") return std::make_unique<DecayedFrequency>(keyCount);
  if (name == "lru") return std::make_unique<LeastRecentlyUsed>();
  if (name == "lfu") return std::make_unique<LeastFrequentlyUsed>(keyCount);
  throw Error("invalid_input", "there is no cache policy named \"", name.substr(0, 40), "\"; choose decay, lru or lfu");
}

}  // namespace titan
