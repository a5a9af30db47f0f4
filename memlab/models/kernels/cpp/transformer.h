// The twin of Transformer in models/networks.py.
#pragma once
#include "attention.h"
#include "feed_forward.h"
#include "norm.h"
#include "table.h"

static Value transformer(Pass& pass) {
  const Model& model = pass.model;
  const Index width = model.width, examples = pass.examples, length = positions_of(model);

  // The memory is a token's embedding plus a position's. Projections are linear, so they need
  // only a table with an entry for each position and for each token that occurs.
  std::vector<Entry> entries;
  std::vector<int> entry_of(model.input_vocabulary + 1, -1);
  const Picks memory(length * examples, 2);
  FOR(t, length) entries.push_back({-1, int(t)});
  FOR(t, length) FOR(e, examples) {
    const int token = t < model.input_length ? pass.token(e, t) : model.input_vocabulary;
    if (entry_of[token] < 0) entry_of[token] = entries.size(), entries.push_back({token, -1});
    memory[t * examples + e][0] = entry_of[token], memory[t * examples + e][1] = t;
  }
  Value table = embed(pass, entries);
  const auto projected = [&](const Picks& picks) {
    return look_up(pass, linear(pass, table, width, false), picks, true);
  };

  // Self-attention is causal, so positions after the target's last matter only as memory.
  const Positions at = {0, model.target_length, length};
  const Picks start = memory.some(0, at.count * examples);
  Value x = look_up(pass, table, start);
  const auto add_and_norm = [&](Value branch) { x = layer_norm(pass, residual(pass, x, branch, at)); };
  FOR(layer, model.layers) {
    const auto project = [&] { return layer ? linear(pass, x, width) : projected(start); };
    Value query = project(), key = project(), value = project();
    add_and_norm(linear(pass, attention(pass, query, key, value, at, true), width));
    query = linear(pass, x, width), key = projected(memory), value = projected(memory);
    add_and_norm(linear(pass, attention(pass, query, key, value, at, false), width));
    add_and_norm(feed_forward(pass, x, RELU_AND_DROPOUT, at));
  }
  return linear(pass, x, model.target_vocabulary);
}
