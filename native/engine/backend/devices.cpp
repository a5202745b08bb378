#include "backend/devices.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <mutex>
#include <string_view>
#include <thread>

#include "backend/ggml-log.h"
#include "backend/metal.h"
#include "base/error.h"

namespace titan {
namespace {

struct Kind {
  std::string_view name, registry;
};
constexpr Kind kKinds[] = {{"metal", "MTL"}, {"cuda", "CUDA"}, {"vulkan", "Vulkan"}, {"cpu", "CPU"}};

std::filesystem::path libraries;
std::string metalFailure;

ggml_backend_dev_t firstDevice(const char* registryName) {
  ggml_backend_reg_t registry = ggml_backend_reg_by_name(registryName);
  return registry && ggml_backend_reg_dev_count(registry) > 0 ? ggml_backend_reg_dev_get(registry, 0) : nullptr;
}

void loadIfPresent(const std::filesystem::path& library) {
  if (std::filesystem::exists(library)) ggml_backend_load(library.c_str());
}

/// How well a build of the CPU's back end suits this processor, and 0 if it cannot run on it.
int scoreOf(const std::filesystem::path& library) {
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) return 0;
  auto score = reinterpret_cast<int (*)()>(dlsym(handle, "ggml_backend_score"));
  int result = score ? score() : 1;
  dlclose(handle);
  return result;
}

/// Metal compiles its shaders as it loads, unless macOS has them cached.
void loadMetal(const std::filesystem::path& library) {
  configureMetal();
  std::promise<void> loaded;
  std::thread notice([done = loaded.get_future()] {
    if (done.wait_for(std::chrono::seconds(5)) == std::future_status::ready) return;
    fputs("Compiling Metal's shaders. macOS keeps them for the next start.\n", stderr);
  });
  loadIfPresent(library);
  loaded.set_value();
  notice.join();
  if (ggml_backend_dev_t device = firstDevice("MTL"))
    metalFailure = adoptMetal(device);
  else if (hasGgmlErrors())
    metalFailure = "Metal did not load: " + takeGgmlErrors();
}

void loadGpus() {
  // With this variable of ggml's, the tests put a stand-in in Metal's place.
  const char* other = getenv("GGML_BACKEND_PATH");
  loadMetal(other ? other : libraries / "libggml-metal.so");
  for (const char* name : {"libggml-cuda.so", "libggml-vulkan.so"}) loadIfPresent(libraries / name);
  takeGgmlErrors();  // a GPU library without its driver is no failure
}

}  // namespace

/// ggml's own loader would start every GPU too, in a process that may only tokenize or convert.
void loadBackends(const std::string& libraryDir) {
  libraries = libraryDir;
  std::pair<int, std::filesystem::path> best;
  for (const std::filesystem::path& library : std::filesystem::directory_iterator(libraries)) {
    if (!library.filename().string().starts_with("libggml-cpu") || library.extension() != ".so") continue;
    if (int score = scoreOf(library); score > best.first) best = {score, library};
  }
  loadIfPresent(libraries / "libggml-blas.so");
  loadIfPresent(best.second);
  takeGgmlErrors();
}

ggml_backend_dev_t findDevice(const std::string& backend) {
  if (ggml_backend_dev_t cpu = backend == "cpu" ? firstDevice("CPU") : nullptr) return cpu;
  static std::once_flag once;
  std::call_once(once, loadGpus);
  if (backend == "metal" && !metalFailure.empty()) throw Error("unavailable", metalFailure);
  std::string available;
  for (const Kind& kind : kKinds) {
    ggml_backend_dev_t device = firstDevice(kind.registry.data());
    if (!device || (kind.name == "metal" && !metalFailure.empty())) continue;
    if (backend == "auto" || backend == kind.name) return device;
    available += (available.empty() ? "" : ", ") + std::string(kind.name);
  }
  throw Error("unsupported", "the ", backend, " back end is not available on this machine, which has: ", available);
}

std::string gpuFailure() { return metalFailure; }

std::string backendOf(ggml_backend_dev_t device) {
  std::string registry = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
  for (const Kind& kind : kKinds) {
    if (kind.registry == registry) return std::string(kind.name);
  }
  return registry;
}

}  // namespace titan
