#pragma once

#include <napi.h>

#include <cstring>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace titan::addon {

/// A JavaScript value, read as the C++ type that it is assigned to. A wrong type throws.
class Field {
 public:
  Field(Napi::Value value) : value_(value) {}

  Field operator[](const char* name) const { return value_.As<Napi::Object>().Get(name); }
  bool present() const { return !value_.IsUndefined() && !value_.IsNull(); }

  template <typename T>
  T as() const {
    if constexpr (std::is_same_v<T, bool>) {
      return value_.As<Napi::Boolean>().Value();
    } else if constexpr (std::is_same_v<T, std::string>) {
      return value_.As<Napi::String>().Utf8Value();
    } else if constexpr (std::is_floating_point_v<T>) {
      return T(value_.As<Napi::Number>().DoubleValue());
    } else {
      return T(value_.As<Napi::Number>().Int64Value());
    }
  }
  template <typename T>
    requires std::is_arithmetic_v<T> || std::is_same_v<T, std::string>
  operator T() const {
    return as<T>();
  }

  /// Leaves `target` as it is if the value is absent.
  template <typename T>
  void into(T& target) const {
    if (present()) target = as<T>();
  }

  template <typename Read>
  auto map(Read read) const {
    Napi::Array array = value_.As<Napi::Array>();
    std::vector<decltype(read(*this))> items;
    for (uint32_t i = 0, count = array.Length(); i < count; i++) items.push_back(read(Field(array.Get(i))));
    return items;
  }
  template <typename T>
  std::vector<T> list() const {
    return map([](Field item) { return item.as<T>(); });
  }

  /// A typed array's own memory, for as long as the array is referenced. Empty if the value is absent.
  template <typename T>
  std::span<const T> view() const {
    if (!present()) return {};
    auto array = value_.As<Napi::TypedArrayOf<T>>();
    return {array.Data(), array.ByteLength() / sizeof(T)};
  }

  size_t byteLength() const { return value_.As<Napi::Uint8Array>().ByteLength(); }
  /// A copy of a Uint8Array's bytes, as whole values of T.
  template <typename T>
  std::vector<T> bytes() const {
    std::vector<T> items(byteLength() / sizeof(T));
    if (!items.empty()) memcpy(items.data(), value_.As<Napi::Uint8Array>().Data(), items.size() * sizeof(T));
    return items;
  }

 private:
  Napi::Value value_;
};

template <typename T>
Napi::Array toArray(Napi::Env env, const std::vector<T>& items) {
  Napi::Array array = Napi::Array::New(env, items.size());
  for (uint32_t i = 0; i < items.size(); i++) array.Set(i, items[i]);
  return array;
}

template <typename T>
Napi::Buffer<uint8_t> toBuffer(Napi::Env env, const std::vector<T>& items) {
  return Napi::Buffer<uint8_t>::Copy(env, reinterpret_cast<const uint8_t*>(items.data()), items.size() * sizeof(T));
}

}  // namespace titan::addon
