#pragma once

#include "fields.h"
#include "predict/predictor-spec.h"

namespace titan::addon {

/// `PredictorSpec` of native/routing.ts.
inline PredictorSpec readPredictor(Field given) {
  PredictorSpec spec{given["kind"]};
  given["depth"].into(spec.depth);
  if (!given["tables"].present()) return spec;
  for (Field entry : given["tables"].map([](Field item) { return item; })) {
    std::span<const float> weights = entry["weights"].view<float>();
    LinearTable table{entry["target"], entry["experts"], {weights.begin(), weights.end()}};
    if (weights.size() != (table.experts + 1) * table.experts) {
      throw Error("invalid_input", "a predictor's table for ", table.experts, " experts has the wrong size");
    }
    spec.tables[entry["source"]] = std::move(table);
  }
  return spec;
}

template <typename T>
Napi::TypedArrayOf<T> toTypedArray(Napi::Env env, const std::vector<T>& items) {
  auto array = Napi::TypedArrayOf<T>::New(env, items.size());
  std::ranges::copy(items, array.Data());
  return array;
}

}  // namespace titan::addon
