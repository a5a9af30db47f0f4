// Matrices of floats, and their transposition.
#pragma once
#include "memory.h"

// Part of a matrix that something else owns.
struct View {
  float* data = nullptr;
  Index rows = 0, columns = 0, stride = 0;

  float* row(Index i) const { return data + i * stride; }
  Floats* operator[](Index i) const { return (Floats*)row(i); }  // only for rows of a Matrix
  Index vectors() const { return vectors_for(columns); }
  View some_rows(Index first, Index count) const { return {row(first), count, columns, stride}; }
  View some_columns(Index first, Index count) const { return {data + first, rows, count, stride}; }
};

// Each row is aligned, and a whole vector may be read from any of its columns. The stride is an
// odd number of cache lines, so that a column spreads over the whole cache.
struct Matrix : View {
  Block block;

  Matrix() = default;
  Matrix(Index rows, Index columns) : View{nullptr, rows, columns, ((columns + LANES + 14) / 16 | 1) * 16} {
    block = borrow(rows * stride);
    data = block.get();
  }
};

static Matrix zeros(Index rows, Index columns) {
  Matrix result(rows, columns);
  __builtin_memset(result.data, 0, 4 * rows * result.stride);
  return result;
}

// Adds the last `count` lanes of x to the vector at `to`.
INLINE void add_last(float* to, Floats x, Index count) {
  store(to, load(to) + (lane_numbers() >= int(LANES - count) ? x : Floats{}));
}

// Neither this nor `transpose_into` touches anything past a row's end: a last, partial vector is
// moved back to overlap the one before it.
static void add(const View to, const View from) {
  const Index whole = to.columns / LANES * LANES, last = to.columns - LANES;
  FOR(i, to.rows) {
    float *sum = to.row(i), *term = from.row(i);
    if (!whole) FOR(j, to.columns) sum[j] += term[j];
    else if (whole < to.columns) add_last(sum + last, load(term + last), to.columns - whole);
    STEP(j, whole, LANES) store(sum + j, load(sum + j) + load(term + j));
  }
}

enum Into { OVERWRITE, ACCUMULATE };

template <Into into>
static void transpose_into(const View to, const View from) {
  if (from.rows < LANES || from.columns < LANES) {
    FOR(i, from.rows) FOR(j, from.columns) to.row(j)[i] = from.row(i)[j] + (into ? to.row(j)[i] : 0);
    return;
  }
  STEP(wanted_j, from.columns, LANES) STEP(wanted_i, from.rows, LANES) {
    const Index i = least(wanted_i, from.rows - LANES), j = least(wanted_j, from.columns - LANES);
    const float* source = from.row(i) + j;
    float* target = to.row(j) + i;
    Floats square[LANES];
    UNROLLED(r, LANES) square[r] = load(source), source += from.stride;
    transpose(square);
    if (into == OVERWRITE) { UNROLLED(c, LANES) store(target, square[c]), target += to.stride; }
    else UNROLLED(c, LANES) {
      if (j + c >= wanted_j) add_last(target, square[c], LANES - (wanted_i - i));
      target += to.stride;
    }
  }
}

static Matrix transposed(const View from) {
  Matrix result(from.columns, from.rows);
  const View to = result;
  if (to.columns % LANES) FOR(j, to.rows) to[j][to.vectors() - 1] = Floats{};
  transpose_into<OVERWRITE>(to, from);
  return result;
}

static void add_transposed(const View to, const View from) { transpose_into<ACCUMULATE>(to, from); }

static void add_row_sums(float* to, const View from) {
  FOR(i, from.rows) {
    Floats total = {};
    FOR(v, from.vectors()) total += from[i][v];
    to[i] += sum_lanes(total);
  }
}
