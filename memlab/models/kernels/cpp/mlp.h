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

static Value mlp(Pass& pass) {
  const Model& model = pass.model;
  const Index logits = model.target_length * model.target_vocabulary;
  Value x = one_hot_linear(pass, model.layers ? model.width : logits);
  FOR(layer, model.layers) x = linear(pass, relu(pass, x), layer + 1 < model.layers ? model.width : logits);
  return x;
}
