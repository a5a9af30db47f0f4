// What Python calls: training, gradients and evaluation for the built-in models, on one CPU core.
// Each trial is computed alone and in a fixed order, so its numbers depend on nothing else.
#include "adamw.h"
#include "gpt.h"
#include "loss.h"
#include "mlp.h"
#include "transformer.h"

constexpr Index COLUMNS_AT_ONCE = 320;

enum Status { DONE, OUT_OF_MEMORY, BAD_TOKEN };

static Value logits_of(Pass& pass) {
  const Model& model = pass.model;
  FOR(e, pass.examples) FOR(t, model.input_length + model.target_length) {
    const uint64_t limit = t < model.input_length ? model.input_vocabulary : model.target_vocabulary;
    if (uint64_t(pass.token(e, t)) >= limit) throw BAD_TOKEN;
  }
  return (model.kind == MLP ? mlp : model.kind == TRANSFORMER ? transformer : gpt)(pass);
}

// One trial's examples, and the places for what is wanted of them.
struct Batch {
  Index count;
  const Index* tokens;  // [example, input and target]
  const float* token_weights;  // [example, target token]
  const Bits* key;
  float* gradient;
  float* log_probabilities;  // [true or rival, example, target token]
};

// As many as keep their activations in the cache, in whole vectors for attention's sake.
static Index examples_at_once(const Model& model) {
  const Index examples = most(1, COLUMNS_AT_ONCE / positions_of(model) / LANES) * LANES;
  return model.micro_batch ? least(examples, model.micro_batch) : examples;
}

static void run(const Model& model, float* weights, const Batch batch) {
  if (batch.gradient) __builtin_memset(batch.gradient, 0, 4 * model.row_length);
  const Index at_once = examples_at_once(model);
  STEP(first, batch.count, at_once) {
    const Index* tokens = batch.tokens + first * (model.input_length + model.target_length);
    const Index examples = least(at_once, batch.count - first);
    const Index place = first * model.target_length;
    Pass pass = {model, weights, batch.gradient, batch.key, tokens, examples, first};
    Value logits = logits_of(pass);
    if (float* scores = batch.log_probabilities)
      score_targets(pass, logits->value, scores + place, scores + batch.count * model.target_length + place);
    if (batch.gradient) start_back(pass, *logits, batch.token_weights + place);
    pass.go_back();
  }
}

template <class Work>
static Status guarded(Work work) {
  try {
    work();
    return DONE;
  } catch (const std::bad_alloc&) {
    pool.release();
    return OUT_OF_MEMORY;
  } catch (Status status) {
    return status;
  }
}

// Scores the examples, and with a `gradient` also goes back from their weighted loss.
extern "C" Status evaluate(const Model* model, float* weights, Index count, const Index* tokens,
                           const float* token_weights, const Bits* key, float* gradient, float* log_probabilities) {
  return guarded([&] { run(*model, weights, {count, tokens, token_weights, key, gradient, log_probabilities}); });
}

// A segment of updates for a stack. Each array starts with the axes [update, trial]; `tokens` and
// `token_weights` then have room for `examples`, of which `counts` are real.
extern "C" Status train(const Model* model, const AdamW* optimizer, Index updates, Index trials,
                        Index examples, const Index* counts, const Index* tokens,
                        const float* token_weights, const Bits* keys, const float* coefficients) {
  return guarded([&] {
    const Block gradient = borrow(model->row_length);
    const Index length = model->input_length + model->target_length;
    FOR(trial, trials) FOR(number, updates) {  // in this order, a trial's state stays in the cache
      const Index i = number * trials + trial;
      run(*model, optimizer->weights + trial * model->row_length,
          {counts[i], tokens + i * examples * length, token_weights + i * examples * model->target_length,
           keys + 2 * i, gradient.get(), nullptr});
      update(*optimizer, trial, gradient.get(), coefficients + 3 * i);
    }
  });
}

// One update of each trial, from gradients that PyTorch computed.
extern "C" void adamw(const AdamW* optimizer, Index trials, const float* gradient, const float* coefficients) {
  FOR(trial, trials) update(*optimizer, trial, gradient + trial * optimizer->length, coefficients + 3 * trial);
}

extern "C" void release_memory() { pool.release(); }
