// The linear layer, and ReLU.
#pragma once
#include "pass.h"
#include "product.h"

// Adds a b to the slope of x.
static void add_to_slope(Activation& x, const View a, const View b) {
  if (x.slope_.data) multiply(x.slope_, ACCUMULATE, a, b);
  else x.slope_ = product(a, b);
}

static Value linear(Pass& pass, Value x, Index outputs, bool biased = true) {
  const Parameter weight = pass.next_parameter(outputs, x->value.rows);
  const Parameter bias = biased ? pass.next_parameter(1, outputs) : Parameter{};
  Value y = value_of(product(weight.value, x->value, bias.value.data));
  pass.going_back([=] {
    const View dy = y->slope();
    if (biased) add_row_sums(bias.slope.data, dy);
    add_product(weight.slope, dy, x->flipped());
    if (!x->is_data) add_to_slope(*x, transposed(weight.value), dy);
  });
  return y;
}

// In place, so nothing else may have used x.
static Value relu(Pass& pass, Value x) {
  const View h = x->value;
  FOR(f, h.rows) FOR(v, h.vectors()) h[f][v] = h[f][v] < 0 ? Floats{} : h[f][v];
  pass.going_back([=] {
    const View dh = x->slope();
    FOR(f, h.rows) FOR(v, h.vectors()) dh[f][v] = h[f][v] > 0 ? dh[f][v] : Floats{};
  });
  return x;
}
