#include <span>
#include <vector>

#include "base/content-hash.h"
#include "bindings.h"
#include "calls.h"

namespace titan::addon {
namespace {

Napi::Value hashParts(const Napi::CallbackInfo& info) {
  Napi::Array list = info[0].As<Napi::Array>();
  std::vector<std::span<const uint8_t>> parts;
  for (uint32_t i = 0; i < list.Length(); i++) {
    Napi::Uint8Array part = list.Get(i).As<Napi::Uint8Array>();
    parts.emplace_back(part.Data(), part.ByteLength());
  }
  return runOnPool(info.Env(), list, [parts]() -> Result {
    ContentHash hash;
    for (auto part : parts) hash.update(part.data(), part.size());
    return [hex = hash.hex()](Napi::Env env) { return Napi::String::New(env, hex); };
  });
}

}  // namespace

void bindHash(Napi::Object exports) { exportFunction(exports, "hashParts", hashParts); }

}  // namespace titan::addon
