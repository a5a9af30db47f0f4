// The twin of MLP in models/networks.py.
#pragma once
#include "linear.h"
#include "table.h"

// A linear layer on a one-hot input only adds one column of its weights for each token.
static Value one_hot_linear(Pass& pass, Index outputs) {
  const Index length = pass.model.input_length, vocabulary = pass.model.input_vocabulary;
  const Parameter weight = pass.next_parameter(outputs, length * vocabulary);
  const Parameter bias = pass.next_parameter(1, outputs);
  const Picks picks(pass.examples, length);
  FOR(e, pass.examples) FOR(t, length) picks[e][t] = t * vocabulary + pass.token(e, t);
  Value y = value_of(gather(transposed(weight.value), picks, bias.value.data));
  pass.going_back([=] {
    add_row_sums(bias.slope.data, y->slope());
    scatter(weight.slope, picks, y->slope());
  });
  return y;
}

// The examples' rows of the task's real inputs.
static Value real_inputs(const Pass& pass) {
  const Index features = pass.model.features;
  Matrix rows = zeros(pass.examples, features);
  FOR(e, pass.examples) __builtin_memcpy(rows.row(e), pass.model.vectors + pass.token(e, 0) * features, 4 * features);
  Value x = value_of(transposed(rows));
  x->flipped_ = std::move(rows), x->is_data = true;
  return x;
}

static Value mlp(Pass& pass) {
  const Model& model = pass.model;
  const Index logits = model.target_length * model.target_vocabulary;
  const Index first = model.layers ? model.width : logits;
  Value x = model.vectors ? linear(pass, real_inputs(pass), first) : one_hot_linear(pass, first);
  FOR(layer, model.layers) x = linear(pass, relu(pass, x), layer + 1 < model.layers ? model.width : logits);
  return x;
}
