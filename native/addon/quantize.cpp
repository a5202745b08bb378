#include "bindings.h"
#include "calls.h"
#include "weights/convert.h"

namespace titan::addon {
namespace {

std::span<uint8_t> bytesOf(Napi::Value value) {
  Napi::Uint8Array array = value.As<Napi::Uint8Array>();
  return {array.Data(), array.ByteLength()};
}

int32_t integerOf(Napi::Value value) { return value.As<Napi::Number>().Int32Value(); }

Napi::Value quantize(const Napi::CallbackInfo& info) {
  Napi::Object stored = info[0].As<Napi::Object>();
  StoredRows rows{integerOf(stored.Get("columns")), ggml_type(integerOf(stored.Get("floatType"))),
                  bytesOf(stored.Get("values"))};
  if (stored.Get("affine").IsObject()) {
    Napi::Object affine = stored.Get("affine").As<Napi::Object>();
    rows.bits = integerOf(affine.Get("bits"));
    rows.groupSize = integerOf(affine.Get("groupSize"));
    rows.scales = bytesOf(affine.Get("scales"));
    rows.biases = bytesOf(affine.Get("biases"));
  }
  const auto type = ggml_type(integerOf(info[1]));
  auto output = Napi::Buffer<uint8_t>::New(info.Env(), convertedBytes(rows, type));
  auto result = std::make_shared<Napi::Reference<Napi::Buffer<uint8_t>>>(Napi::Persistent(output));
  return runOnPool(info.Env(), stored, [rows, type, out = bytesOf(output), result]() -> Result {
    convertRows(rows, type, out);
    return [result](Napi::Env) { return result->Value(); };
  });
}

}  // namespace

void bindQuantize(Napi::Object exports) { exportFunction(exports, "quantize", quantize); }

}  // namespace titan::addon
