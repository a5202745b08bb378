#include "vocabulary.h"

#include "chat/grammar-trial.h"
#include "chat/saved-parser.h"
#include "chat/templates.h"
#include "sampler-fields.h"

namespace titan::addon {
namespace {

using Info = const Napi::CallbackInfo&;
using GetModel = std::function<std::shared_ptr<Model>()>;

Napi::Promise onPool(Info info, Work work) {
  return runOnPool(info.Env(), Napi::Object::New(info.Env()), std::move(work));
}

llama_token readToken(const Model& model, Field given) {
  int64_t token = given;
  if (token < 0 || token >= llama_vocab_n_tokens(model.vocabulary()))
    throw Error("invalid_input", "there is no token ", token);
  return llama_token(token);
}

void addTokenMethods(Napi::Object object, GetModel model) {
  exportFunction(object, "vocabularySize", [model](Info info) {
    return Napi::Number::New(info.Env(), llama_vocab_n_tokens(model()->vocabulary()));
  });
  exportFunction(object, "tokenize", [model](Info info) {
    return onPool(info, [held = model(), text = Field(info[0]).as<std::string>()]() -> Result {
      return [tokens = held->tokenize(text)](Napi::Env env) { return toArray(env, tokens); };
    });
  });
  exportFunction(object, "piece", [model](Info info) {
    bool named = false;
    Field(info[1]).into(named);
    std::string piece = common_token_to_piece(model()->vocabulary(), readToken(*model(), info[0]), named);
    return Napi::Buffer<char>::Copy(info.Env(), piece.data(), piece.size());
  });
  exportFunction(object, "endsGeneration", [model](Info info) {
    return Napi::Boolean::New(info.Env(), llama_vocab_is_eog(model()->vocabulary(), readToken(*model(), info[0])));
  });
}

ChatRequest readChatRequest(Field messages, Field options) {
  ChatRequest request{.messages = messages};
  if (!options.present()) return request;
  common_chat_templates_inputs& inputs = request.inputs;
  options["template"].into(request.source);
  options["toolsJson"].into(request.tools);
  options["schemaJson"].into(inputs.json_schema);
  options["parallelCalls"].into(inputs.parallel_tool_calls);
  options["thinking"].into(inputs.enable_thinking);
  if (Field choice = options["toolChoice"]; choice.present())
    inputs.tool_choice = common_chat_tool_choice_parse_oaicompat(choice);
  if (Field continues = options["continues"]; continues.present() && continues.as<bool>())
    inputs.continue_final_message = COMMON_CHAT_CONTINUATION_AUTO;
  if (Field variables = options["variables"]; variables.present()) {
    for (Field variable : variables.map([](Field item) { return item; }))
      inputs.chat_template_kwargs[variable["name"]] = variable["json"].as<std::string>();
  }
  return request;
}

Napi::Object toObject(Napi::Env env, const RenderedChat& chat) {
  Napi::Object result = Napi::Object::New(env), syntax = Napi::Object::New(env);
  result["prompt"] = chat.params.prompt.str();
  result["stops"] = toArray(env, chat.params.additional_stops);
  result["constraint"] = addon::toObject(env, chat.constraint), result["syntax"] = syntax;
  result["visibleTokens"] = toArray(env, chat.visibleTokens), result["callsTools"] = chat.callsTools;
  syntax["format"] = int(chat.params.format);
  syntax["parser"] = saveParser(chat.params.parser);
  syntax["hasRules"] = hasRules(chat.params.parser);
  syntax["opening"] = chat.params.generation_prompt;
  return result;
}

Napi::Object toObject(Napi::Env env, const common_chat_msg& message) {
  Napi::Object result = Napi::Object::New(env);
  Napi::Array calls = Napi::Array::New(env);
  for (const common_chat_tool_call& call : message.tool_calls) {
    Napi::Object item = Napi::Object::New(env);
    item["id"] = call.id, item["name"] = call.name, item["arguments"] = call.arguments;
    calls.Set(calls.Length(), item);
  }
  result["content"] = message.content, result["reasoning"] = message.reasoning_content, result["calls"] = calls;
  return result;
}

Napi::Value answerParser(Info info) {
  Field syntax = info[0];
  auto params = std::make_shared<common_chat_parser_params>();
  params->format = common_chat_format(syntax["format"].as<int>());
  params->generation_prompt = common_chat_input(syntax["opening"].as<std::string>());
  params->parser = loadParser(syntax["parser"]);

  Napi::Object parser = Napi::Object::New(info.Env());
  auto slot = std::make_shared<decltype(params)>(std::move(params));
  exportFunction(parser, "dispose", [slot](Info) { slot->reset(); });
  exportFunction(parser, "parse", [slot](Info call) {
    if (!*slot) throw Error("cancelled", "the parser has been closed");
    return onPool(call, [held = *slot, text = Field(call[0]).as<std::string>(), partial = Field(call[1]).as<bool>()] {
      return Result([message = common_chat_parse(common_chat_input(text), partial, *held)](Napi::Env env) {
        return toObject(env, message);
      });
    });
  });
  return parser;
}

void addChatMethods(Napi::Object object, GetModel model) {
  exportFunction(object, "applyChatTemplate", [model, templates = std::make_shared<ChatTemplates>()](Info info) {
    return onPool(info, [held = model(), templates, request = readChatRequest(info[0], info[1])]() -> Result {
      return [chat = templates->render(held->get(), request)](Napi::Env env) { return toObject(env, chat); };
    });
  });
  exportFunction(object, "trySampling", [model](Info info) {
    return onPool(info, [held = model(), options = readSampling(info[0])]() -> Result {
      if (!options.constraint.grammar.empty()) tryGrammar(held->vocabulary(), options.constraint.grammar);
      Sampler trial(held->get(), options, {});
      return nothing;
    });
  });
  exportFunction(object, "answerParser", answerParser);
}

}  // namespace

void addVocabularyMethods(Napi::Object object, GetModel model) {
  addTokenMethods(object, model);
  addChatMethods(object, model);
}

}  // namespace titan::addon
