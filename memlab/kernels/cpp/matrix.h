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

static Matrix transposed(const View from) {
  Matrix result(from.columns, from.rows);
  const View to = result;
  STEP(i, from.rows, LANES) STEP(j, from.columns, LANES) {
    const Index height = from.rows - i, width = from.columns - j;
    Floats square[LANES];
    if (height >= LANES && width >= LANES) {
      UNROLLED(r, LANES) square[r] = load(from.row(i + r) + j);
      transpose(square);
      UNROLLED(c, LANES) store(to.row(j + c) + i, square[c]);
    } else {
      FOR(r, LANES) square[r] = r < height ? load(from.row(i + r) + j, width) : Floats{};
      transpose(square);
      FOR(c, least(LANES, width)) store(to.row(j + c) + i, square[c]);
    }
  }
  return result;
}

static void add(const View to, const View from) {
  const Index whole = to.columns / LANES * LANES;
  FOR(i, to.rows) {
    float *sum = to.row(i), *term = from.row(i);
    STEP(j, whole, LANES) store(sum + j, load(sum + j) + load(term + j));
    for (Index j = whole; j < to.columns; ++j) sum[j] += term[j];
  }
}

static void add_row_sums(float* to, const View from) {
  FOR(i, from.rows) {
    Floats total = {};
    FOR(v, from.vectors()) total += from[i][v];
    to[i] += sum_lanes(total);
  }
}
