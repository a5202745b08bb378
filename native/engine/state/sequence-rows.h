#pragma once

#include "state/capture.h"

namespace titan {

/// A sequence's attention caches, by position. llama.cpp saves a sequence only whole, in the order of its cells. This
/// finds the lists of cells in what it would write, so that a range of positions can be saved and restored alone.
///
/// The parts are `cells/N` (llama.cpp's record of each position, in the Nth list) and `rows/TENSOR`. What else a
/// restore needs is the frame: `fields/N` (what comes before the Nth list) and `whole/TENSOR`.
class SequenceRows {
 public:
  /// It holds only until the cache changes.
  SequenceRows(llama_memory_i& memory, int sequence);

  void read(int from, int to, StateParts& parts) const;
  void write(int from, int to, const StateParts& parts) const;
  void readFrame(StateParts& parts) const;

  /// Gives an empty sequence cells for `length` positions, from a frame and the `cells/N` of them all. Their rows and
  /// the partial state are still to be written.
  static void place(llama_memory_i& memory, int sequence, uint32_t length, const StateParts& parts);

 private:
  struct CellList {
    /// The field with the count. A record for each cell follows.
    size_t field, fieldsPerRecord;
    /// For each position, the place of its record.
    std::vector<uint32_t> places;
    std::vector<const Capture::Tensor*> tensors;

    size_t end() const { return field + 1 + places.size() * fieldsPerRecord; }
  };

  bool findList(size_t field, CellList& list) const;
  template <typename Visit>
  void forEachRun(const CellList& list, const Capture::Tensor& tensor, int from, int to, Visit visit) const;
  void checkRange(int from, int to) const;

  int sequence_;
  uint32_t length_;
  Capture capture_;
  std::vector<CellList> lists_;
  /// Those that are neither kept by position nor partial, such as DeepSeek V4's compressed keys.
  std::vector<const Capture::Tensor*> whole_;
};

}  // namespace titan
