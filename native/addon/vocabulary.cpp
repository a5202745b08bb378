#include "vocabulary.h"

#include "common.h"
#include "fields.h"

namespace titan::addon {
namespace {

using Info = const Napi::CallbackInfo&;

llama_token readToken(const Model& model, Field given) {
  int64_t token = given;
  if (token < 0 || token >= llama_vocab_n_tokens(model.vocabulary()))
    throw Error("invalid_input", "there is no token ", token);
  return llama_token(token);
}

}  // namespace

void addVocabularyMethods(Napi::Object object, std::function<std::shared_ptr<Model>()> model) {
  exportFunction(object, "vocabularySize", [model](Info info) {
    return Napi::Number::New(info.Env(), llama_vocab_n_tokens(model()->vocabulary()));
  });
  exportFunction(object, "tokenize", [model](Info info) {
    return runOnPool(info.Env(), Napi::Object::New(info.Env()),
                     [held = model(), text = Field(info[0]).as<std::string>()]() -> Result {
                       return [tokens = held->tokenize(text)](Napi::Env env) { return toArray(env, tokens); };
                     });
  });
  exportFunction(object, "piece", [model](Info info) {
    std::string piece = common_token_to_piece(model()->vocabulary(), readToken(*model(), info[0]), false);
    return Napi::Buffer<char>::Copy(info.Env(), piece.data(), piece.size());
  });
  exportFunction(object, "endsGeneration", [model](Info info) {
    return Napi::Boolean::New(info.Env(), llama_vocab_is_eog(model()->vocabulary(), readToken(*model(), info[0])));
  });
  exportFunction(object, "applyChatTemplate", [model](Info info) {
    return runOnPool(info.Env(), Napi::Object::New(info.Env()),
                     [held = model(), json = Field(info[0]).as<std::string>()]() -> Result {
                       return [chat = held->applyChatTemplate(json)](Napi::Env env) {
                         Napi::Object result = Napi::Object::New(env);
                         result["prompt"] = chat.prompt;
                         result["stops"] = toArray(env, chat.additional_stops);
                         return result;
                       };
                     });
  });
}

}  // namespace titan::addon
