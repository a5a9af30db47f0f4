// Gradient clipping and AdamW, as in training/update.py.
#pragma once
#include "vectors.h"

struct AdamW {  // as `AdamW` in network.py
  float *weights, *mean, *square;  // [trial, length]
  Index length;                    // a multiple of 16
  Index decayed;                   // so many weights of a row, the first, take weight decay
  float forget1, forget2, eps, clip;
};

static double norm_of(const float* gradient, Index length) {
  double total = 0;
  STEP(block, length, 1024) {
    Floats sum = {};
    for (Index i = block; i < least(length, block + 1024); i += LANES)
      sum += load(gradient + i) * load(gradient + i);
    total += sum_lanes(sum);
  }
  return __builtin_sqrt(total);
}

// `coefficients` holds the decay factor, the step size and the second-moment correction.
static void update(const AdamW o, Index trial, const float* gradient, const float* coefficients) {
  const Index start = trial * o.length;
  float *weights = o.weights + start, *mean = o.mean + start, *square = o.square + start;
  const float decay = coefficients[0], step = coefficients[1], correction = coefficients[2];
  const float ratio = o.clip / (norm_of(gradient, o.length) + 1e-6), shrink = ratio > 1 ? 1 : ratio;
  Ints position = lane_numbers();
  for (Index i = 0; i < o.length; i += LANES, position += LANES) {
    Floats g = load(gradient + i) * shrink, m = load(mean + i), v = load(square + i);
    store(mean + i, m += (g - m) * o.forget1);
    store(square + i, v += (g * g - v) * o.forget2);
    Floats w = load(weights + i);
    w = position < int(o.decayed) ? w * decay : w;
    store(weights + i, w - step * m / (square_root(v) * correction + o.eps));
  }
}
