// Times a GGUF model as `scant_llm speed` does, or scores token ids as `scant_llm perplexity` does. It builds against
// llama.cpp, and with -DIK against ik_llama.cpp.
//
//   llama_model MODEL.gguf THREADS speed PROMPT_TOKENS TOKENS
//   llama_model MODEL.gguf THREADS perplexity CONTEXT <IDS
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <iterator>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

constexpr int batch_size = 512;

double now() { return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

class Engine {
 public:
  Engine(const char* path, int threads, int capacity) {
    llama_backend_init();
    llama_model_params loading = llama_model_default_params();
    llama_context_params running = llama_context_default_params();
#ifdef IK
    loading.repack_tensors = true;
    loading.use_mmap = false;
    running.graph_reuse = running.fused_mmad = true;
#else
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
#endif
    running.n_ctx = static_cast<uint32_t>(capacity);
    running.n_batch = running.n_ubatch = batch_size;
    running.n_threads = running.n_threads_batch = static_cast<decltype(running.n_threads)>(threads);
    llama_model* model = llama_model_load_from_file(path, loading);
    context_ = model != nullptr ? llama_init_from_model(model, running) : nullptr;
    if (context_ == nullptr) throw std::runtime_error(std::string("cannot load ") + path);
    vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
  }

  void clear() {
    length_ = 0;
#ifdef IK
    llama_kv_cache_clear(context_);
#else
    llama_memory_clear(llama_get_memory(context_), false);
#endif
  }

  // Gives the logits of the last `scored`.
  const float* step(const int* tokens, int count, int scored) {
    batch_.n_tokens = count;
    for (int i = 0; i < count; ++i) {
      batch_.token[i] = tokens[i];
      batch_.pos[i] = length_++;
      batch_.n_seq_id[i] = 1;
      batch_.seq_id[i][0] = 0;
      batch_.logits[i] = i >= count - scored ? 1 : 0;
    }
    if (llama_decode(context_, batch_) != 0) throw std::runtime_error("llama_decode failed");
    return scored != 0 ? llama_get_logits(context_) : nullptr;
  }

  int likeliest(const float* logits) const {
    return static_cast<int>(std::max_element(logits, logits + vocabulary) - logits);
  }

  int vocabulary = 0;

 private:
  llama_context* context_ = nullptr;
  llama_batch batch_ = llama_batch_init(batch_size, 0, 1);
  int length_ = 0;
};

void print_speed(Engine& engine, int length, int steps) {
  std::vector<int> prompt;
  for (int i = 0; i < length; ++i) prompt.push_back(i % engine.vocabulary);
  double prompt_seconds = HUGE_VAL;
  const float* logits = nullptr;
  for (int run = 0; run == 0 || (run < 3 && run * prompt_seconds < 5); ++run) {
    engine.clear();
    const double start = now();
    for (int at = 0; at < length; at += batch_size)
      logits = engine.step(prompt.data() + at, std::min(batch_size, length - at), at + batch_size >= length ? 1 : 0);
    prompt_seconds = std::min(prompt_seconds, now() - start);
  }
  std::vector<double> seconds;
  for (int i = 0; i < steps; ++i) {
    const int token = engine.likeliest(logits);
    const double start = now();
    logits = engine.step(&token, 1, 1);
    seconds.push_back(now() - start);
  }
  std::sort(seconds.begin(), seconds.end());
  std::printf("%.1f %.2f\n", length / prompt_seconds, 1 / seconds[seconds.size() / 2]);
}

void print_perplexity(Engine& engine, int context) {
  const std::vector<int> ids{std::istream_iterator<int>(std::cin), {}};
  const int scored = static_cast<int>(ids.size()) - 1;
  double surprise = 0;
  for (int at = 0; at < scored;) {
    if (at % context == 0) engine.clear();
    const int count = std::min({batch_size, scored - at, context - at % context});
    const float* row = engine.step(ids.data() + at, count, count);
    for (const int end = at + count; at < end; row += engine.vocabulary) {
      double sum = 0;
      const float next = row[ids[static_cast<std::size_t>(++at)]];
      for (int i = 0; i < engine.vocabulary; ++i) sum += std::exp(row[i] - next);
      surprise += std::log(sum);
    }
  }
  std::printf("%.3f\n", std::exp(surprise / scored));
}

}  // namespace

int main(int argc, char** argv) try {
  const bool times = argc == 6 && std::string(argv[3]) == "speed";
  if (!times && argc != 5)
    throw std::runtime_error("usage: llama_model MODEL THREADS (speed PROMPT_TOKENS TOKENS | perplexity CONTEXT)");
  const int length = std::stoi(argv[4]);
  const int steps = times ? std::stoi(argv[5]) : 0;
  Engine engine(argv[1], std::stoi(argv[2]), length + steps);
  times ? print_speed(engine, length, steps) : print_perplexity(engine, length);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "llama_model: %s\n", error.what());
  return 1;
}
