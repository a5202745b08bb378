#include "backend/devices.h"

#include "backend/ggml-log.h"
#include "backend/metal.h"
#include "base/memory-macos.h"
#include "bindings.h"
#include "cache.h"
#include "calls.h"
#include "common.h"
#include "experts/compute-rate.h"
#include "fields.h"

namespace titan::addon {
namespace {

Napi::Value initialize(const Napi::CallbackInfo& info) {
  captureGgmlLog(info[1].ToBoolean());
  loadBackends(info[0].As<Napi::String>());
  return info.Env().Undefined();
}

Napi::Value describeDevice(const Napi::CallbackInfo& info) {
  ggml_backend_dev_t device = findDevice(info[0].As<Napi::String>());
  ggml_backend_dev_props props;
  ggml_backend_dev_get_props(device, &props);
  Napi::Object result = Napi::Object::New(info.Env());
  result["backend"] = backendOf(device);
  result["description"] = props.description;
  result["hasOwnMemory"] = props.type == GGML_BACKEND_DEVICE_TYPE_GPU && backendOf(device) != "metal";
  result["freeBytes"] = double(props.memory_free);
  result["totalBytes"] = double(props.memory_total);
  if (isCpu(device) && info[0].ToString().Utf8Value() == "auto" && !gpuFailure().empty())
    result["gpuFailure"] = gpuFailure();
  return result;
}

Napi::Value measure(const Napi::CallbackInfo& info) {
  ggml_backend_dev_t device = findDevice(Field(info[0]));
  int threads = Field(info[1]);
  Part down = readPart(info[2]);
  return runOnPool(info.Env(), Napi::Object::New(info.Env()), [device, threads, down]() -> Result {
    return [rate = measureCompute(device, threads, down)](Napi::Env env) {
      Napi::Object result = Napi::Object::New(env);
      result["decodeBytesPerSec"] = rate.decodeBytesPerSec;
      result["prefillBytesPerSec"] = rate.prefillBytesPerSec;
      return result;
    };
  });
}

}  // namespace

void bindDevices(Napi::Object exports) {
  exportFunction(exports, "initialize", initialize);
  exportFunction(exports, "describeDevice", describeDevice);
  exportFunction(exports, "measureCompute", measure);
  exportFunction(exports, "computeCores", [](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), common_cpu_get_num_math());
  });
  exportFunction(exports, "setExitStatus", [](const Napi::CallbackInfo& info) {
    setExitStatus(info[0].ToNumber().Int32Value());
    return info.Env().Undefined();
  });
#ifdef __APPLE__
  exportFunction(exports, "availableBytesOnMacos", [](const Napi::CallbackInfo& info) {
    return Napi::Number::New(info.Env(), double(availableBytesOnMacos()));
  });
#endif
}

}  // namespace titan::addon
