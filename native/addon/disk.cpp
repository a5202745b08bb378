#include "bindings.h"
#include "calls.h"
#include "disk/read-rate.h"
#include "disk/uncached.h"

namespace titan::addon {
namespace {

Napi::Value uncache(const Napi::CallbackInfo& info) {
  titan::uncache(info[0].As<Napi::Number>().Int32Value());
  return info.Env().Undefined();
}

Napi::Value measureDiskRead(const Napi::CallbackInfo& info) {
  std::string path = info[0].As<Napi::String>();
  double maxMs = info[1].As<Napi::Number>();
  return runOnPool(info.Env(), Napi::Object::New(info.Env()), [=]() -> Result {
    return [rate = disk::measureReadRate(path, maxMs)](Napi::Env env) { return Napi::Number::New(env, rate); };
  });
}

}  // namespace

void bindDisk(Napi::Object exports) {
  exportFunction(exports, "uncache", uncache);
  exportFunction(exports, "measureDiskRead", measureDiskRead);
}

}  // namespace titan::addon
