#pragma once

#include <map>
#include <mutex>
#include <string>

#include "chat.h"
#include "chat/sampler.h"

namespace titan {

struct ChatRequest {
  /// These two are JSON, in OpenAI's form.
  std::string messages, tools = "[]";
  /// Jinja source to use in place of the model's.
  std::string source;
  /// The rest. Its messages and tools are ignored.
  common_chat_templates_inputs inputs;
};

struct RenderedChat {
  common_chat_params params;
  Constraint constraint;
  /// Control tokens whose names the parser must see.
  std::vector<llama_token> visibleTokens;
  bool callsTools;
};

/// A model's chat templates, compiled on first use. Any thread may call it.
class ChatTemplates {
 public:
  RenderedChat render(const llama_model* model, ChatRequest request);

 private:
  const common_chat_templates* compiled(const llama_model* model, const std::string& source);

  std::mutex mutex_;
  std::map<std::string, common_chat_templates_ptr> bySource_;
};

}  // namespace titan
