// llama.cpp as the comparison's peer, with its own RPC and speculation code. What no flag sets is at its default.
//
//   peer LIBRARIES serve --listen HOST:PORT --on DEVICE --threads N [--cache FOLDER]
//   peer LIBRARIES run --model FILE --threads N --ctx N --layers N [--ubatch N] [--mmap 0|1] [--repack 0|1]
//                      [--poll N] [--device DEVICE=SHARE]... [--place DEVICE=PATTERN]...
//
// A DEVICE is cpu, gpu or a server's HOST:PORT. --layers, --device and --place are llama.cpp's -ngl, -dev with -ts,
// and -ot. `run` answers each line of its input with a line of JSON:
//
//   feed POSITION EACH TOKEN...      feeds the tokens EACH to a call, and gives the milliseconds
//   answer SPECULATE MOST TOKEN...   generates greedily, and gives the tokens after the first and their milliseconds
#include <algorithm>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "ggml-rpc.h"
#include "llama.h"
#include "speculative.h"

namespace {

std::multimap<std::string, std::string> flags;

const char* flag(const std::string& name, const char* otherwise = nullptr) {
  auto found = flags.find(name);
  return found == flags.end() ? otherwise : found->second.c_str();
}

double nowMs() { return ggml_time_us() / 1000.0; }

void require(bool fine, const std::string& what) {
  if (!fine) std::cerr << "peer: cannot " << what << std::endl, _Exit(1);
}

/// A server names its transport just before it listens, and gives no other sign of being ready.
void onLog(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_ERROR) std::cerr << text;
  else if (std::string(text).find("  transport ") == 0) std::cout << "null" << std::endl;
}

ggml_backend_dev_t findDevice(const std::string& name) {
  ggml_backend_dev_t device = nullptr;
  if (name == "cpu") device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
  else if (name == "gpu") device = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_GPU);
  else if (ggml_backend_reg_t server = ggml_backend_rpc_add_server(name.c_str())) device = ggml_backend_reg_dev_get(server, 0);
  require(device, "find the device " + name);
  return device;
}

llama_context* load() {
  std::vector<ggml_backend_dev_t> devices;
  std::vector<float> shares;
  std::vector<llama_model_tensor_buft_override> places;
  for (const auto& [name, value] : flags) {
    if (name != "--device" && name != "--place") continue;
    ggml_backend_dev_t device = findDevice(value.substr(0, value.find('=')));
    const char* rest = value.c_str() + value.find('=') + 1;
    if (name == "--place") places.push_back({rest, ggml_backend_dev_buffer_type(device)});
    else devices.push_back(device), shares.push_back(std::stof(rest));
  }
  devices.push_back(nullptr), shares.resize(llama_max_devices()), places.push_back({});
  llama_model_params params = llama_model_default_params();
  params.devices = devices.data(), params.tensor_split = shares.data();
  if (places.size() > 1) params.tensor_buft_overrides = places.data();
  params.n_gpu_layers = std::stoi(flag("--layers"));
  params.use_extra_bufts = std::stoi(flag("--repack", "1"));
  if (!std::stoi(flag("--mmap", "1"))) params.load_mode = LLAMA_LOAD_MODE_NONE;
  llama_model* model = llama_model_load_from_file(flag("--model"), params);
  require(model, "load the model");

  llama_context_params limits = llama_context_default_params();
  limits.n_ctx = std::stoi(flag("--ctx")), limits.n_threads = limits.n_threads_batch = std::stoi(flag("--threads"));
  if (flag("--ubatch")) limits.n_ubatch = std::stoi(flag("--ubatch"));
  llama_context* context = llama_init_from_model(model, limits);
  require(context, "make a context");
  // llama.cpp's own programs keep their threads between graphs.
  ggml_backend_reg_t cpu = ggml_backend_dev_backend_reg(findDevice("cpu"));
  auto newPool = (decltype(ggml_threadpool_new)*)ggml_backend_reg_get_proc_address(cpu, "ggml_threadpool_new");
  ggml_threadpool_params pool = ggml_threadpool_params_default(limits.n_threads);
  if (flag("--poll")) pool.poll = std::stoi(flag("--poll"));
  llama_attach_threadpool(context, newPool(&pool), nullptr);
  return context;
}

struct Session {
  llama_context* context = load();
  const llama_vocab* vocabulary = llama_model_get_vocab(llama_get_model(context));
  common_batch batch{context};
  /// What the KV cache holds.
  llama_tokens held;

  void keep(size_t length) {
    llama_memory_seq_rm(llama_get_memory(context), 0, length, -1);
    held.resize(length);
  }

  void decode(const llama_token* tokens, int count, bool allLogits) {
    batch.clear();
    for (int at = 0; at < count; at++) {
      batch.add(tokens[at], held.size(), 0, allLogits || at + 1 == count);
      held.push_back(tokens[at]);
    }
    require(llama_process(context, LLAMA_PROCESS_TYPE_DECODE, batch.get()) == 0, "decode");
    llama_synchronize(context);
  }

  llama_token likeliest(int row) {
    const float* logits = llama_get_logits_ith(context, row);
    return std::max_element(logits, logits + llama_vocab_n_tokens(vocabulary)) - logits;
  }

  void feed(int position, int each, const llama_tokens& tokens) {
    keep(position);
    double startMs = nowMs();
    for (int at = 0; at < int(tokens.size()); at += each) decode(&tokens[at], std::min(each, int(tokens.size()) - at), false);
    std::cout << nowMs() - startMs << std::endl;
  }

  void answer(bool speculate, int most, const llama_tokens& prompt) {
    keep(std::mismatch(held.begin(), held.end(), prompt.begin(), prompt.end() - 1).first - held.begin());
    decode(&prompt[held.size()], prompt.size() - held.size(), false);
    llama_token last = likeliest(-1);
    common_params_speculative settings;
    settings.types = {COMMON_SPECULATIVE_TYPE_NGRAM_SIMPLE};
    common_speculative_ptr drafter(speculate ? common_speculative_init(settings, 1) : nullptr);
    require(!speculate || drafter, "speculate");
    if (drafter) common_speculative_begin(drafter.get(), 0, held);

    int count = 0;
    double startMs = nowMs();
    while (count + 1 < most && !llama_vocab_is_eog(vocabulary, last)) {
      llama_tokens fed;
      if (int room = most - count - 2; drafter && room > 0) {
        common_speculative_get_draft_params(drafter.get(), 0) = {true, room, llama_pos(held.size()), last, &held, &fed};
        common_speculative_draft(drafter.get());
      }
      fed.insert(fed.begin(), last);
      decode(fed.data(), fed.size(), true);
      size_t taken = 0;
      do last = likeliest(taken++);
      while (taken < fed.size() && last == fed[taken] && !llama_vocab_is_eog(vocabulary, last));
      if (fed.size() > 1) common_speculative_accept(drafter.get(), 0, taken - 1);
      keep(held.size() - fed.size() + taken);
      count += taken;
    }
    std::cout << "[" << count << "," << nowMs() - startMs << "]" << std::endl;
  }
};

}  // namespace

int main(int argc, char** argv) {
  for (int at = 3; at + 1 < argc; at += 2) flags.emplace(argv[at], argv[at + 1]);
  llama_log_set(onLog, nullptr);
  ggml_backend_load_all_from_path(argv[1]);
  llama_backend_init();
  if (std::string(argv[2]) == "serve") {
    ggml_backend_dev_t device = findDevice(flag("--on"));
    ggml_backend_rpc_start_server(flag("--listen"), flag("--cache"), std::stoi(flag("--threads")), 1, &device);
    return 1;
  }
  Session session;
  std::cout << "null" << std::endl;
  for (std::string line, verb; std::getline(std::cin, line);) {
    std::istringstream words(line);
    int first, second;
    words >> verb >> first >> second;
    llama_tokens tokens(std::istream_iterator<llama_token>(words), {});
    if (verb == "feed") session.feed(first, second, tokens);
    else session.answer(first, second, tokens);
  }
  _Exit(0);
}
