// Dropout, with the masks of `Dropout` in models/layers.py, and the residual sum that follows it.
#pragma once
#include "pass.h"

struct Mask {
  bool on = false;
  Bits low = 0, high = 0;
  int cutoff = 0;
  float scale = 1;

  // 0 for a dropped element, else 1 / (1 - rate).
  Floats at(BitLanes element) const {
    BitLanes z = (element ^ low) * 0x2C1B3C6Du;
    z = ((z ^ (z >> 15)) + high) * 0x297A2D39u;
    z = (z ^ (z >> 15)) * 0x2C1B3C6Du;
    z = (z ^ (z >> 15)) * 0x297A2D39u;
    return (Ints)z >= cutoff ? all(scale) : Floats{};
  }
};

static bool has_dropout(const Pass& pass) { return pass.key && pass.model.dropout_scale; }

static Mask next_mask(Pass& pass) {
  if (!has_dropout(pass)) return {};
  const Bits salt = Bits(++pass.masks_used) * 0x3C6EF372u & 0x7FFFFFFFu;
  const Model& model = pass.model;
  return {true, pass.key[0], pass.key[1] + salt, int(model.dropout_cutoff), float(model.dropout_scale)};
}

// For each column, the number of its first feature in a tensor of [example, position, feature].
static Matrix first_elements(const Pass& pass, Positions at, Index features) {
  Matrix numbers = zeros(1, at.count * pass.examples);
  Bits* number = (Bits*)numbers.data;
  FOR(t, at.count) FOR(e, pass.examples)
    *number++ = ((pass.first_example + e) * at.length + at.first + t) * features;
  return numbers;
}

// Drops from x in place, so nothing else may have used it.
static Value dropout(Pass& pass, Value x, Positions at) {
  const Mask mask = next_mask(pass);
  if (!mask.on) return x;
  const auto drop = [&pass, mask, at](const View rows) {
    const Mask local = mask;
    const Matrix numbers = first_elements(pass, at, rows.rows);
    const BitLanes* first = (BitLanes*)numbers.data;
    FOR(f, rows.rows) FOR(v, rows.vectors()) rows[f][v] *= local.at(first[v] + Bits(f));
  };
  drop(x->value);
  pass.going_back([=] { drop(x->slope()); });
  return x;
}

// x + dropout(branch), in the branch's place. x may have earlier positions, which are left out.
static Value residual(Pass& pass, Value x, Value branch, Positions at) {
  dropout(pass, branch, at);
  const Index columns = branch->value.columns, first = x->value.columns - columns;
  add(branch->value, x->value.some_columns(first, columns));
  pass.going_back([=] { add(x->slope().some_columns(first, columns), branch->slope()); });
  return branch;
}
