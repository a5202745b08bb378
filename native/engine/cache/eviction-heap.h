#pragma once

#include <vector>

#include "block/layer-table.h"

namespace titan {

/// A min-heap of experts that can also remove any one of them. Heaps that never hold the same expert
/// share one table of positions.
class EvictionHeap {
 public:
  explicit EvictionHeap(std::vector<int>* positions) : positions_(positions) {}

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  ExpertKey lowest() const { return entries_.front().key; }

  void push(ExpertKey key, double priority) {
    entries_.emplace_back();
    settle(entries_.size() - 1, {priority, key});
  }

  void remove(ExpertKey key) {
    size_t hole = (*positions_)[key];
    Entry last = entries_.back();
    entries_.pop_back();
    if (hole < entries_.size()) settle(hole, last);
  }

 private:
  struct Entry {
    double priority;
    ExpertKey key;
    bool operator<(const Entry& other) const {
      return priority < other.priority || (priority == other.priority && key < other.key);
    }
  };

  void place(size_t at, Entry entry) { entries_[at] = entry, (*positions_)[entry.key] = int(at); }

  void settle(size_t hole, Entry entry) {
    for (size_t parent; hole > 0 && entry < entries_[parent = (hole - 1) / 2]; hole = parent) {
      place(hole, entries_[parent]);
    }
    for (size_t child; (child = 2 * hole + 1) < entries_.size(); hole = child) {
      if (child + 1 < entries_.size() && entries_[child + 1] < entries_[child]) child++;
      if (!(entries_[child] < entry)) break;
      place(hole, entries_[child]);
    }
    place(hole, entry);
  }

  std::vector<Entry> entries_;
  std::vector<int>* positions_;
};

}  // namespace titan
