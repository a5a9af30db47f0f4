// The twin of GPT in models/networks.py.
#pragma once
#include "attention.h"
#include "feed_forward.h"
#include "norm.h"
#include "table.h"

// The last `columns` of x.
static Value ending(Pass& pass, Value x, Index columns) {
  const Index first = x->value.columns - columns;
  if (!first) return x;
  Value y = value_of(zeros(x->value.rows, columns));
  add(y->value, x->value.some_columns(first, columns));
  pass.going_back([=] { add(x->slope().some_columns(first, columns), y->slope()); });
  return y;
}

static Value gpt(Pass& pass) {
  const Model& model = pass.model;
  const Index width = model.width, examples = pass.examples, length = positions_of(model);

  // The table has an entry for each pair of a token and a position that occurs.
  std::vector<Entry> entries;
  std::vector<int> entry_of(model.vocabulary, -1);
  const Picks picks(length * examples, 1);
  FOR(t, length) {
    const int first_here = entries.size();
    FOR(e, examples) {
      const int token = pass.token(e, t);
      if (entry_of[token] < first_here) entry_of[token] = entries.size(), entries.push_back({token, int(t)});
      picks[t * examples + e][0] = entry_of[token];
    }
  }
  Value table = embed(pass, entries);
  Value x = dropout(pass, look_up(pass, table, picks), {0, length, length});

  FOR(layer, model.layers) {
    // Only the positions from the input's last onward predict a target token.
    const Index first = layer + 1 < model.layers ? 0 : model.input_length - 1;
    const Positions at = {first, length - first, length}, cut = {0, at.count, at.count};
    const bool from_table = layer == 0 && !has_dropout(pass);
    Value normed = layer_norm(pass, from_table ? table : x);
    const auto project = [&](Index positions) {
      const Index columns = positions * examples;
      if (!from_table) return linear(pass, ending(pass, normed, columns), width);
      return look_up(pass, linear(pass, normed, width), picks.some(picks.columns - columns, columns));
    };
    Value query = project(at.count), key = project(length), value = project(length);
    x = residual(pass, x, linear(pass, attention(pass, query, key, value, at, true), width), at);
    x = residual(pass, x, feed_forward(pass, layer_norm(pass, x), GELU, cut), cut);
  }
  return linear(pass, layer_norm(pass, x), model.target_vocabulary);
}
