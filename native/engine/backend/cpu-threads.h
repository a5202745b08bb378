#pragma once

#include "ggml-backend.h"
#include "ggml-cpu.h"

namespace titan {

/// One pool for llama.cpp and the experts alike: two pools would spin against each other.
class CpuThreads {
 public:
  /// With `spin`, idle threads poll for the next graph. That starves other processes on the same cores.
  CpuThreads(int count, bool spin);
  ~CpuThreads();
  CpuThreads(const CpuThreads&) = delete;
  CpuThreads& operator=(const CpuThreads&) = delete;

  void attachTo(ggml_backend_t cpuBackend) const;
  ggml_threadpool_t pool() const { return pool_; }

 private:
  int count_;
  ggml_threadpool_t pool_;
};

}  // namespace titan
