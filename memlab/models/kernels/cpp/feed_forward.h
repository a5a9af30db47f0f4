// A transformer's feed-forward block: down(activation(up(x))). It works through the hidden units
// a slice at a time, because all of them together would leave the cache.
#pragma once
#include "dropout.h"
#include "linear.h"

constexpr Index SLICE = 128;

enum Nonlinearity { RELU_AND_DROPOUT, GELU };

static void relu_and_dropout(const View h, const Mask mask, const View numbers, Index first_unit) {
  const BitLanes* first = (BitLanes*)numbers.data;
  FOR(f, h.rows) FOR(v, h.vectors()) {
    const Floats x = h[f][v] < 0 ? Floats{} : h[f][v];
    h[f][v] = mask.on ? x * mask.at(first[v] + Bits(first_unit + f)) : x;
  }
}

// x times the normal distribution function, from Abramowitz and Stegun's formula 26.2.17, which is
// within 7.5e-8. It also writes the derivative, if there is a place for it.
static void gelu(const View h, const View derivative) {
  FOR(f, h.rows) FOR(v, h.vectors()) {
    const Floats x = h[f][v], t = 1.f / (1.f + 0.2316419f * (x < 0 ? -x : x));
    const Floats density = 0.39894228f * power_of_two(x * x * (-0.5f * LOG2_E));
    const Floats series =
        0.319381530f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f)));
    const Floats tail = density * t * series, below = x < 0 ? tail : 1.f - tail;
    h[f][v] = x * below;
    if (derivative.data) derivative[f][v] = below + x * density;
  }
}

static Value feed_forward(Pass& pass, Value x, Nonlinearity kind, Positions at) {
  const Index width = x->value.rows, columns = x->value.columns, units = pass.model.d_ff;
  const Parameter up = pass.next_parameter(units, width), up_bias = pass.next_parameter(1, units);
  const Parameter down = pass.next_parameter(width, units), down_bias = pass.next_parameter(1, width);
  const Mask mask = kind == GELU ? Mask{} : next_mask(pass);
  const Matrix numbers = mask.on ? first_elements(pass, at, units) : Matrix();
  Value y = value_of(Matrix(width, columns)), dy_flipped = value_of(Matrix());

  STEP(first, units, SLICE) {
    const Index count = least(SLICE, units - first);
    const View rising = up.value.some_rows(first, count), falling = down.value.some_columns(first, count);
    Value hidden = value_of(product(rising, x->value, up_bias.value.data + first));
    Value derivative = value_of(kind == GELU && pass.gradient ? Matrix(count, columns) : Matrix());
    if (kind == GELU) gelu(hidden->value, derivative->value);
    else relu_and_dropout(hidden->value, mask, numbers, first);
    multiply(y->value, first ? ACCUMULATE : OVERWRITE, falling, hidden->value,
             first ? nullptr : down_bias.value.data);

    pass.going_back([=] {
      const View h = hidden->value, gain = derivative->value, dy = y->slope();
      add_transposed(down.slope.some_columns(first, count), product(h, dy_flipped->value));
      const Matrix slope = product(transposed(falling), dy);
      const View dh = slope;
      const float scale = mask.scale;
      if (kind == GELU) FOR(f, count) FOR(v, dh.vectors()) dh[f][v] *= gain[f][v];
      else FOR(f, count) FOR(v, dh.vectors()) dh[f][v] = h[f][v] > 0 ? dh[f][v] * scale : Floats{};
      add_row_sums(up_bias.slope.data + first, dh);
      add_product(up.slope.some_rows(first, count), dh, x->flipped());
      add_to_slope(*x, transposed(rising), dh);
    });
  }
  pass.going_back([=] {
    add_row_sums(down_bias.slope.data, y->slope());
    dy_flipped->value = transposed(y->slope());
  });
  return y;
}
