#pragma once

namespace titan {

/// Totals since a node loaded its share. docs/cache.md defines them.
struct Counters {
  double expertRows, residentHits, prefetchHits, misses;
  double prefetchIssued, prefetchUsed, prefetchWasted, prefetchLate, prefetchDuplicate;
  double diskBytes, diskMs, stallMs, computeMs;
  /// Not a total: resident and loading experts now.
  double residentBytes;
};

}  // namespace titan
