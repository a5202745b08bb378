#include "cache/policy.h"

#include <cmath>

namespace titan {
namespace {

/// A use count that halves every few tokens. Plain LRU thrashes below one token's experts, and plain LFU
/// clings to an old topic. The priority is log2(count) + age, whose order does not change as time passes.
class DecayedFrequency : public Policy {
 public:
  explicit DecayedFrequency(int keyCount) : priority_(keyCount, -INFINITY) {}
  double use(ExpertKey key, double token) override {
    double now = token / kHalfLifeTokens;
    return priority_[key] = std::log2(std::exp2(priority_[key] - now) + 1) + now;
  }

 private:
  static constexpr double kHalfLifeTokens = 8;
  std::vector<double> priority_;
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
