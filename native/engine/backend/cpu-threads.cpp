#include "backend/cpu-threads.h"

#include <algorithm>

#include "base/error.h"

namespace titan {
namespace {

/// The CPU back end is one of several libraries, chosen at run time, so its functions are looked up by name.
template <typename Function>
Function* cpuFunction(const char* name) {
  ggml_backend_reg_t cpu = ggml_backend_reg_by_name("CPU");
  if (!cpu) throw Error("unavailable", "no CPU back end could be loaded for this processor");
  return reinterpret_cast<Function*>(ggml_backend_reg_get_proc_address(cpu, name));
}

}  // namespace

CpuThreads::CpuThreads(int count, bool spin) : count_(std::clamp(count, 1, GGML_MAX_N_THREADS)) {
  ggml_threadpool_params params = ggml_threadpool_params_default(count_);
  if (!spin) params.poll = 0;
  pool_ = cpuFunction<decltype(ggml_threadpool_new)>("ggml_threadpool_new")(&params);
}

CpuThreads::~CpuThreads() { cpuFunction<decltype(ggml_threadpool_free)>("ggml_threadpool_free")(pool_); }

void CpuThreads::attachTo(ggml_backend_t cpuBackend) const {
  cpuFunction<decltype(ggml_backend_cpu_set_n_threads)>("ggml_backend_set_n_threads")(cpuBackend, count_);
  cpuFunction<decltype(ggml_backend_cpu_set_threadpool)>("ggml_backend_cpu_set_threadpool")(cpuBackend, pool_);
}

}  // namespace titan
