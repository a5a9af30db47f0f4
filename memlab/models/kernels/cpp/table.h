// Tables, for whatever depends only on a token and its position: it is computed once for each
// entry of a table, and then looked up wherever the entry occurs.
#pragma once
#include "pass.h"

// For each column of a result, `terms` entries of a table, which are added.
struct Picks {
  Index terms;
  std::shared_ptr<std::vector<int>> all;
  int* data;
  Index columns;

  Picks(Index columns, Index terms)
      : terms(terms), all(std::make_shared<std::vector<int>>(columns * terms)), data(all->data()),
        columns(columns) {}

  int* operator[](Index column) const { return data + column * terms; }
  Picks some(Index first, Index count) const {
    Picks part = *this;
    part.data = (*this)[first], part.columns = count;
    return part;
  }
};

// `entries` has a row for each entry; the result has a column for each pick.
static Matrix gather(const View entries, const Picks& picks, const float* bias) {
  Matrix result(entries.columns, picks.columns);
  const View out = result;
  const Index terms = picks.terms;
  STEP(first, out.columns, LANES) {
    const int* pick[LANES];
    UNROLLED(c, LANES) pick[c] = picks[least(first + c, out.columns - 1)];
    FOR(v, entries.vectors()) {
      const Index features = out.rows - v * LANES;
      const Floats plus = bias ? load(bias + v * LANES, features) : Floats{};
      Floats square[LANES] = {};
      FOR(term, terms) UNROLLED(c, LANES) square[c] += entries[pick[c][term]][v];
      UNROLLED(c, LANES) square[c] += plus;
      transpose(square);
      UNROLLED(f, LANES) if (f < features) store(out.row(v * LANES + f) + first, square[f]);
    }
  }
  return result;
}

// The way back through `gather`: it adds to the table's slope, which has a column for each entry.
static void scatter(const View table_slope, const Picks& picks, const View dy) {
  const Matrix by_entry = zeros(table_slope.columns, dy.rows), by_column = transposed(dy);
  FOR(column, picks.columns) FOR(term, picks.terms) {
    Floats *sum = by_entry[picks[column][term]], *slope = by_column[column];
    FOR(v, by_entry.vectors()) sum[v] += slope[v];
  }
  add_transposed(table_slope, by_entry);
}

static Value look_up(Pass& pass, Value table, Picks picks, bool biased = false) {
  const Parameter bias = biased ? pass.next_parameter(1, table->value.rows) : Parameter{};
  Value y = value_of(gather(table->flipped(), picks, bias.value.data));
  pass.going_back([=] {
    if (biased) add_row_sums(bias.slope.data, y->slope());
    scatter(table->slope(), picks, y->slope());
  });
  return y;
}

struct Entry {
  int token, position;  // -1 for none
};

// A table of embeddings: for each entry, its token's plus its position's.
static Value embed(Pass& pass, const std::vector<Entry>& entries) {
  const Index width = pass.model.width, count = entries.size();
  float* fixed = const_cast<float*>(pass.model.fixed_positions);
  const Parameter tokens = pass.next_parameter(1, width);
  const Parameter positions = fixed ? Parameter{{fixed, 1, width, width}, {}} : pass.next_parameter(1, width);
  const Matrix rows = zeros(count, width);
  FOR(i, count) {
    const Entry entry = entries[i];
    if (entry.token >= 0) add(rows.some_rows(i, 1), tokens.value.some_rows(entry.token, 1));
    if (entry.position >= 0) add(rows.some_rows(i, 1), positions.value.some_rows(entry.position, 1));
  }
  Value table = value_of(transposed(rows));
  pass.going_back([=] {
    const Matrix slopes = transposed(table->slope());
    FOR(i, count) {
      const Entry entry = entries[i];
      const View slope = slopes.some_rows(i, 1);
      if (entry.token >= 0) add(tokens.slope.some_rows(entry.token, 1), slope);
      if (entry.position >= 0 && !fixed) add(positions.slope.some_rows(entry.position, 1), slope);
    }
  });
  return table;
}
