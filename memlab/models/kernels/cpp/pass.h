// One pass of a few examples through a model. Each layer computes its output and records how to
// go back through it, so a model is written once, forward, like its PyTorch twin.
//
// Activations have a row for each feature, and a column for each position of each example:
// column = position * examples + example. Vectors run along the rows, so any width or head size
// fills them. The spare lanes of a row's last vector hold finite values, and their slopes are 0.
#pragma once
#include <functional>
#include <vector>

#include "matrix.h"

enum Kind { MLP, TRANSFORMER, GPT };

struct Model {  // as `Model` in network.py
  Index kind, input_length, target_length, vocabulary, input_vocabulary, target_vocabulary;
  Index width, layers, heads, d_ff;
  Index micro_batch, row_length;  // a micro_batch of 0 sets no limit
  Index dropout_cutoff;
  double dropout_scale;          // 1 / (1 - rate), or 0 for no dropout
  const float* fixed_positions;  // null if they are learned
  const Index* offsets;          // of each parameter in a trial's row, in the order of use
  const float* vectors;          // the real inputs, a row for each input token; or null
  Index features;                // in one of those rows
};

static Index positions_of(const Model& model) {
  if (model.kind == GPT) return model.input_length + model.target_length - 1;
  return model.kind == MLP ? 1 : most(model.input_length, model.target_length);
}

struct Activation {
  Matrix value, slope_, flipped_;
  bool is_data = false;  // so that nothing needs its slope

  explicit Activation(Matrix&& matrix) : value(std::move(matrix)) {}

  // The gradient of the loss with respect to `value`. Each use of the value adds to it.
  View slope() {
    if (!slope_.data) slope_ = zeros(value.rows, value.columns);
    return slope_;
  }
  View flipped() {
    if (!flipped_.data) flipped_ = transposed(value);
    return flipped_;
  }
};
using Value = std::shared_ptr<Activation>;

static Value value_of(Matrix&& matrix) { return std::make_shared<Activation>(std::move(matrix)); }

struct Parameter {
  View value, slope;
};

struct Pass {
  const Model& model;
  float *weights, *gradient;  // no gradient in evaluation
  const Bits* key;            // for dropout; null switches it off
  const Index* tokens;        // [example, input and target]
  Index examples, first_example;

  Index parameters_used = 0, masks_used = 0;
  std::vector<std::function<void()>> steps_back = {};

  Index token(Index example, Index position) const {
    return tokens[example * (model.input_length + model.target_length) + position];
  }

  Parameter next_parameter(Index rows, Index columns) {
    const Index offset = model.offsets[parameters_used++];
    return {{weights + offset, rows, columns, columns},
            {gradient ? gradient + offset : nullptr, rows, columns, columns}};
  }

  template <class Step>
  void going_back(Step&& step) {
    if (gradient) steps_back.emplace_back(std::forward<Step>(step));
  }

  void go_back() {
    for (; !steps_back.empty(); steps_back.pop_back()) steps_back.back()();
  }
};

// Which positions an activation holds: `count` from `first` on. Its PyTorch twin has all `length`,
// which is how dropout numbers them; the others are left out because no logit depends on them.
struct Positions {
  Index first, count, length;
};
