// Cross-entropy: its slope for training, and each token's score for evaluation.
//
// A transformer's logits have a column for each target token. The MLP's have a column for each
// example, and a group of rows for each position.
#pragma once
#include "pass.h"

// exp(x) for x <= 0, to single precision: 2^n times a Taylor series in the remainder. It is
// slower than `power_of_two`, but the MLP results kept in experiments/ depend on its every bit.
INLINE Floats exp_negative(Floats x) {
  x = x < -80.f ? all(-80.f) : x;
  const Ints n = __builtin_convertvector(x * LOG2_E - 0.5f, Ints);
  const Floats whole = __builtin_convertvector(n, Floats);
  Floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f, series = all(1.f);
  UNROLLED(i, 7) series = 1.f + series * (r * (1.f / (7 - i)));
  return series * (Floats)((BitLanes)(n + 127) << 23);
}

// Calls visit(group, column, place in [example, position], token) for each target token.
template <class Visit>
INLINE void each_target(const Pass& pass, const View logits, Visit visit) {
  const Index length = pass.model.target_length, examples = pass.examples;
  const bool grouped = logits.columns == examples;
  FOR(t, length) FOR(e, examples)
    visit(grouped ? t : 0, grouped ? e : t * examples + e, e * length + t, pass.token(e, pass.model.input_length + t));
}

// The slope is softmax minus one-hot, times each token's weight in the loss.
static void start_back(const Pass& pass, Activation& logits, const float* token_weights) {
  const Index classes = pass.model.target_vocabulary, groups = logits.value.rows / classes;
  const Matrix weight = zeros(groups, logits.value.columns);
  each_target(pass, logits.value, [&](Index group, Index column, Index place, Index) {
    weight.row(group)[column] = token_weights[place];
  });
  logits.slope_ = Matrix(logits.value.rows, logits.value.columns);
  const View slope = logits.slope_;
  FOR(group, groups) FOR(v, slope.vectors()) {
    const View x = logits.value.some_rows(group * classes, classes), dx = slope.some_rows(group * classes, classes);
    Floats top = x[0][v], total = {};
    FOR(c, classes) top = x[c][v] > top ? x[c][v] : top;
    FOR(c, classes) total += dx[c][v] = exp_negative(x[c][v] - top);
    const Floats scale = weight[group][v] / total;
    FOR(c, classes) dx[c][v] *= scale;
  }
  each_target(pass, slope, [&](Index group, Index column, Index place, Index target) {
    slope.row(group * classes + target)[column] -= token_weights[place];
  });
}

// For each target token: its log-probability, and that of the likeliest other token.
static void score_targets(const Pass& pass, const View logits, float* of_true, float* of_rival) {
  const Index classes = pass.model.target_vocabulary, groups = logits.rows / classes;
  const Matrix tops(groups, logits.columns), seconds(groups, logits.columns), totals(groups, logits.columns);
  FOR(group, groups) FOR(v, logits.vectors()) {
    const View x = logits.some_rows(group * classes, classes);
    Floats top = all(-__builtin_inff()), second = top, total = {};
    FOR(c, classes) {
      const Floats lower = x[c][v] > top ? top : x[c][v];
      top = x[c][v] > top ? x[c][v] : top, second = lower > second ? lower : second;
    }
    FOR(c, classes) total += power_of_two((x[c][v] - top) * LOG2_E);
    tops[group][v] = top, seconds[group][v] = second, totals[group][v] = total;
  }
  each_target(pass, logits, [&](Index group, Index column, Index place, Index target) {
    const float top = tops.row(group)[column], logit = logits.row(group * classes + target)[column];
    const float log_total = __builtin_logf(totals.row(group)[column]);
    of_true[place] = logit - top - log_total;
    of_rival[place] = (logit == top ? seconds.row(group)[column] - top : 0) - log_total;
  });
}
