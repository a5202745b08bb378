#pragma once

#include <vector>

#include "block/layer-table.h"

namespace titan {

/// A min-heap of experts that can also remove any one of them. Every hit removes an expert and pushes it back with a
/// higher priority, so both only leave a note, and an entry is put right when it reaches the top.
class EvictionHeap {
 public:
  /// The truth about one expert. Its entry, if it has one, has this priority or a lower one.
  struct Note {
    double priority = 0;
    int position = -1;
    bool present = false;
  };

  /// Heaps that never hold the same expert may share one table of notes, which is by key.
  explicit EvictionHeap(std::vector<Note>* notes) : notes_(notes) {}

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  ExpertKey lowest() {
    while (true) {
      Entry top = entries_.front();
      Note& note = (*notes_)[top.key];
      if (note.present && note.priority == top.priority) return top.key;
      if (note.present) {
        sink({note.priority, top.key});
      } else {
        note.position = -1;
        Entry last = entries_.back();
        entries_.pop_back();
        sink(last);
      }
    }
  }

  void push(ExpertKey key, double priority) {
    Note& note = (*notes_)[key];
    note.priority = priority, note.present = true, size_++;
    if (note.position < 0) {
      entries_.emplace_back();
      rise(entries_.size() - 1, {priority, key});
    } else if (priority < entries_[note.position].priority) {
      rise(note.position, {priority, key});
    }
  }

  void remove(ExpertKey key) { (*notes_)[key].present = false, size_--; }

 private:
  struct Entry {
    double priority;
    ExpertKey key;
    /// Without branches, which the processor could not predict.
    bool operator<(const Entry& other) const {
      return (priority < other.priority) | ((priority == other.priority) & (key < other.key));
    }
  };

  void place(size_t at, Entry entry) { entries_[at] = entry, (*notes_)[entry.key].position = int(at); }

  void rise(size_t hole, Entry entry) {
    for (size_t parent; hole > 0 && entry < entries_[parent = (hole - 1) / 2]; hole = parent) {
      place(hole, entries_[parent]);
    }
    place(hole, entry);
  }

  /// Replaces the top.
  void sink(Entry entry) {
    size_t hole = 0;
    for (size_t child; (child = 2 * hole + 1) < entries_.size(); hole = child) {
      if (child + 1 < entries_.size()) child += entries_[child + 1] < entries_[child];
      if (!(entries_[child] < entry)) break;
      place(hole, entries_[child]);
    }
    place(hole, entry);
  }

  std::vector<Entry> entries_;
  std::vector<Note>* notes_;
  size_t size_ = 0;
};

}  // namespace titan
