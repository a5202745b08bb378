#include "chat/templates.h"

#include "base/error.h"

namespace titan {

const common_chat_templates* ChatTemplates::compiled(const llama_model* model, const std::string& source) {
  common_chat_templates_ptr& templates = bySource_[source];
  if (!templates) templates = common_chat_templates_init(model, source);
  return templates.get();
}

RenderedChat ChatTemplates::render(const llama_model* model, ChatRequest request) try {
  std::lock_guard lock(mutex_);
  const common_chat_templates* templates = compiled(model, request.source);
  request.inputs.messages = common_chat_msgs_parse_oaicompat(common_json::parse(request.messages));
  request.inputs.tools = common_chat_tools_parse_oaicompat(common_json::parse(request.tools));
  request.inputs.reasoning_format = COMMON_REASONING_FORMAT_DEEPSEEK;
  const common_json abilities = common_chat_templates_get_caps(templates);
  request.inputs.parallel_tool_calls &= abilities.at("supports_parallel_tool_calls").get<bool>();

  RenderedChat chat{.params = common_chat_templates_apply(templates, request.inputs),
                    .callsTools = abilities.at("supports_tool_calls").get<bool>()};
  const common_chat_params& params = chat.params;
  chat.constraint = {.grammar = params.grammar,
                     .opening = params.generation_prompt,
                     .grammarHasOpening = true,
                     .thinkingStart = params.thinking_start_tag,
                     .thinkingEnds = params.thinking_end_tags};
  if (params.grammar_lazy) chat.constraint.triggers = params.grammar_triggers;
  for (const std::string& name : params.preserved_tokens) {
    llama_tokens tokens = common_tokenize(llama_model_get_vocab(model), name, false, true);
    if (tokens.size() == 1) chat.visibleTokens.push_back(tokens[0]);
  }
  return chat;
} catch (const std::exception& error) {
  throw Error("invalid_input", "the model's chat template refused the request: ", error.what());
}

}  // namespace titan
