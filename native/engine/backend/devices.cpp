#include "backend/devices.h"

#include <string_view>

#include "backend/ggml-log.h"
#include "base/error.h"

namespace titan {
namespace {

struct Kind {
  std::string_view name, registry;
};
constexpr Kind kKinds[] = {{"metal", "MTL"}, {"cuda", "CUDA"}, {"vulkan", "Vulkan"}, {"cpu", "CPU"}};

}  // namespace

void loadBackends(const std::string& libraryDir) {
  ggml_backend_load_all_from_path(libraryDir.c_str());
  takeGgmlErrors();  // a GPU library without its driver is no failure
}

ggml_backend_dev_t findDevice(const std::string& backend) {
  std::string available;
  for (const Kind& kind : kKinds) {
    ggml_backend_reg_t registry = ggml_backend_reg_by_name(kind.registry.data());
    if (!registry || ggml_backend_reg_dev_count(registry) == 0) continue;
    if (backend == "auto" || backend == kind.name) return ggml_backend_reg_dev_get(registry, 0);
    available += (available.empty() ? "" : ", ") + std::string(kind.name);
  }
  throw Error("unsupported", "the ", backend, " back end is not available on this machine, which has: ", available);
}

std::string backendOf(ggml_backend_dev_t device) {
  std::string registry = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
  for (const Kind& kind : kKinds) {
    if (kind.registry == registry) return std::string(kind.name);
  }
  return registry;
}

}  // namespace titan
