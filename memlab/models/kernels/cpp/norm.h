// Layer normalization, with PyTorch's default epsilon.
#pragma once
#include "pass.h"

static Value layer_norm(Pass& pass, Value x) {
  const View in = x->value;
  const Index features = in.rows, vectors = in.vectors();
  const Parameter gain = pass.next_parameter(1, features), bias = pass.next_parameter(1, features);
  Value y = value_of(Matrix(features, in.columns)), moments = value_of(zeros(2, in.columns));
  const View out = y->value;
  const float share = 1.f / features;

  Floats *mean = moments->value[0], *scale = moments->value[1];
  FOR(f, features) FOR(v, vectors) mean[v] += in[f][v];
  FOR(v, vectors) mean[v] /= float(features);
  FOR(f, features) FOR(v, vectors) scale[v] += (in[f][v] - mean[v]) * (in[f][v] - mean[v]);
  FOR(v, vectors) scale[v] = 1.f / square_root(scale[v] * share + 1e-5f);
  FOR(f, features) {
    const float times = gain.value.data[f], plus = bias.value.data[f];
    FOR(v, vectors) out[f][v] = (in[f][v] - mean[v]) * scale[v] * times + plus;
  }

  pass.going_back([=] {
    const View in = x->value, dx = x->slope(), dy = y->slope();
    const Floats *mean = moments->value[0], *scale = moments->value[1];
    const Matrix sums = zeros(2, in.columns);
    Floats *plain = sums[0], *weighted = sums[1];
    FOR(f, in.rows) {
      const float times = gain.value.data[f] * share;
      Floats dgain = {}, dbias = {};
      FOR(v, in.vectors()) {
        const Floats slope = dy[f][v], moment = slope * ((in[f][v] - mean[v]) * scale[v]);
        dbias += slope, dgain += moment;
        plain[v] += slope * times, weighted[v] += moment * times;
      }
      gain.slope.data[f] += sum_lanes(dgain), bias.slope.data[f] += sum_lanes(dbias);
    }
    FOR(f, in.rows) {
      const float times = gain.value.data[f];
      FOR(v, in.vectors()) {
        const Floats normal = (in[f][v] - mean[v]) * scale[v];
        dx[f][v] += (dy[f][v] * times - plain[v] - normal * weighted[v]) * scale[v];
      }
    }
  });
  return y;
}
