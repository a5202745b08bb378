// What ggml's Metal back end needs in a process that lives long. It has no code of Apple's, so it runs on Linux too,
// against test/support/metal.
#include "backend/metal.h"

#include <fcntl.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "backend/ggml-log.h"
#include "ggml-backend-impl.h"
#include "ggml-impl.h"

namespace titan {
namespace {

/// The device, and ggml's own functions, which those below wrap.
ggml_backend_dev_t metal;
ggml_backend_device_i ggmlDevice;
ggml_backend_i ggmlBackend;

thread_local bool hasFailed = false;
std::atomic<int> exitStatus = 1;

/// After one failed command buffer, a back end refuses all work until it is made again. llama.cpp keeps pointers to its
/// back ends, so this one takes the insides of a new one. Buffers belong to the device, and stay.
void restart(ggml_backend_t backend) {
  hasFailed = true;
  ggml_backend_t fresh = ggmlDevice.init_backend(metal, nullptr);
  if (!fresh) return;
  std::swap(backend->context, fresh->context);
  ggml_backend_free(fresh);
}

void synchronize(ggml_backend_t backend) {
  std::string errors = takeGgmlErrors();
  ggmlBackend.synchronize(backend);
  if (hasGgmlErrors()) {
    errors = takeGgmlErrors();
    restart(backend);
    takeGgmlErrors();  // freeing the old one logs its failure again
  }
  if (!errors.empty()) GGML_LOG_ERROR("%s\n", errors.c_str());
}

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) {
  // The rest of a step that has failed would compute on garbage.
  if (hasGgmlErrors()) return GGML_STATUS_FAILED;
  ggml_status status = ggmlBackend.graph_compute(backend, graph);
  if (status == GGML_STATUS_FAILED) restart(backend);
  return status;
}

ggml_backend_t start(ggml_backend_dev_t device, const char* params) {
  ggml_backend_t backend = ggmlDevice.init_backend(device, params);
  if (!backend) return nullptr;
  backend->iface.synchronize = synchronize;
  backend->iface.graph_compute = compute;
  return backend;
}

/// When Metal refuses the memory, ggml still returns a buffer, which crashes whoever uses or frees it.
ggml_backend_buffer_t map(ggml_backend_dev_t device, void* data, size_t bytes, size_t largestTensor) {
  ggml_backend_buffer_t buffer = ggmlDevice.buffer_from_host_ptr(device, data, bytes, largestTensor);
  if (!buffer || buffer->context) return buffer;
  buffer->iface.free_buffer = nullptr;
  ggml_backend_buffer_free(buffer);
  return nullptr;
}

extern "C" int uv_tty_reset_mode();

/// From macOS 15, a static destructor of ggml's aborts if a buffer is alive, as one is after `process.exit()`.
/// Exit handlers run from the last to the first, so this ends the process before that one. It also comes before Node's
/// own, and so does that one's job: to leave the terminal and the pipes as the next program expects them.
void exitAtOnce() {
  uv_tty_reset_mode();
  for (int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) & ~O_NONBLOCK);
  fflush(nullptr);
  _exit(exitStatus);
}

}  // namespace

void configureMetal() {
  // ggml lets macOS compress its buffers after 3 minutes without work, and the next answer then starts slowly. Titan
  // frees what it can spare instead. This is 115 days, near the most that ggml's counter holds.
  setenv("GGML_METAL_RESIDENCY_KEEP_ALIVE_S", "10000000", false);
}

std::string adoptMetal(ggml_backend_dev_t device) {
  std::atexit(exitAtOnce);
  // ggml lists the device even if macOS gave it none, or the shaders did not compile. Only a back end shows that.
  ggml_backend_t trial = ggml_backend_dev_init(device, nullptr);
  if (!trial) return "Metal did not start: " + takeGgmlErrors();
  metal = device;
  ggmlDevice = device->iface;
  ggmlBackend = trial->iface;
  ggml_backend_free(trial);
  device->iface.init_backend = start;
  device->iface.buffer_from_host_ptr = map;
  return {};
}

bool takeMetalFailure() { return std::exchange(hasFailed, false); }

void setExitStatus(int status) { exitStatus = status; }

}  // namespace titan
