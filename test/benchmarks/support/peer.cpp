// llama.cpp as the benchmarks' peer, with its default settings and its own RPC code.
//
//   peer LIBRARIES serve HOST:PORT THREADS
//   peer LIBRARIES run MODEL THREADS CONTEXT [HOST:PORT BLOCKS]...
//
// `run` gives the last blocks to the servers. It reads lines of "POSITION EACH TOKEN...", feeds those tokens EACH to
// a call, and prints the milliseconds that they took.
#include <chrono>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "ggml-rpc.h"
#include "llama.h"

namespace {

llama_model* load(int argc, char** argv) {
  llama_model_params params = llama_model_default_params();
  std::vector<ggml_backend_dev_t> devices;
  std::vector<float> shares;
  params.n_gpu_layers = 0;
  // The head counts as a layer, and goes with the last blocks. It stays here, so that no logits travel.
  llama_model_tensor_buft_override headHere[] = {{"^(output|token_embd)", ggml_backend_cpu_buffer_type()}, {}};
  for (int at = 6; at + 1 < argc; at += 2) {
    ggml_backend_reg_t server = ggml_backend_rpc_add_server(argv[at]);
    if (!server) return nullptr;
    devices.push_back(ggml_backend_reg_dev_get(server, 0));
    shares.push_back(std::stof(argv[at + 1]) + float(at + 2 == argc));
    params.n_gpu_layers += int(shares.back());
    params.tensor_buft_overrides = headHere;
  }
  devices.push_back(nullptr), shares.resize(llama_max_devices());
  params.devices = devices.data(), params.tensor_split = shares.data();
  return llama_model_load_from_file(argv[3], params);
}

}  // namespace

int main(int argc, char** argv) {
  llama_log_set([](ggml_log_level level, const char* text, void*) { level == GGML_LOG_LEVEL_ERROR&& std::cerr << text; }, nullptr);
  ggml_backend_load_all_from_path(argv[1]);
  int threads = std::stoi(argv[4]);
  if (std::string(argv[2]) == "serve") {
    ggml_backend_dev_t cpu = ggml_backend_dev_by_type(GGML_BACKEND_DEVICE_TYPE_CPU);
    ggml_backend_rpc_start_server(argv[3], nullptr, threads, 1, &cpu);
    return 1;
  }
  llama_model* model = load(argc, argv);
  if (!model) return 1;
  llama_context_params params = llama_context_default_params();
  params.n_ctx = std::stoi(argv[5]), params.n_threads = params.n_threads_batch = threads;
  llama_context* context = llama_init_from_model(model, params);
  std::cout << "0" << std::endl;

  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    int position, each;
    words >> position >> each;
    std::vector<llama_token> tokens;
    for (llama_token token; words >> token;) tokens.push_back(token);
    llama_memory_seq_rm(llama_get_memory(context), 0, position, -1);
    auto start = std::chrono::steady_clock::now();
    for (int at = 0; at < int(tokens.size()); at += each) {
      if (llama_decode(context, llama_batch_get_one(&tokens[at], std::min(each, int(tokens.size()) - at)))) return 1;
      llama_get_logits_ith(context, -1);
    }
    std::cout << std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() << std::endl;
  }
}
