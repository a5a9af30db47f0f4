// The matrix product. Every sum is added term by term, so no result depends on the tiling.
#pragma once
#include "matrix.h"

// A tile of sums stays in registers, of which AVX-512 and NEON have 32 and the others 16.
#if MEMLAB_LANES == 16 || defined(__aarch64__)
constexpr int TILE_ROWS = 8;
#else
constexpr int TILE_ROWS = 4;
#endif
constexpr int BLOCK_DEPTH = 160, BLOCK_ROWS = 192;  // sized for the L1 and L2 caches

template <int VECTORS>
static void multiply_panel(const View c, Into into, const View a, const View b, const float* bias) {
  STEP(top, a.rows, TILE_ROWS) {
    const float* left[TILE_ROWS];
    Floats sum[TILE_ROWS][VECTORS];
    UNROLLED(r, TILE_ROWS) {
      const Index i = least(top + r, a.rows - 1);  // spare rows repeat the last
      left[r] = a.row(i);
      UNROLLED(v, VECTORS) sum[r][v] = into == ACCUMULATE ? load(c.row(i) + v * LANES) : Floats{};
    }
    const float* right = b.data;
    _Pragma("GCC unroll 2") for (Index k = 0; k < a.columns; ++k, right += b.stride)
      UNROLLED(r, TILE_ROWS) UNROLLED(v, VECTORS) sum[r][v] += left[r][k] * load(right + v * LANES);
    UNROLLED(r, TILE_ROWS) if (top + r < a.rows) UNROLLED(v, VECTORS)
      store(c.row(top + r) + v * LANES, bias ? sum[r][v] + bias[top + r] : sum[r][v]);
  }
}

// c = a b, or c += a b, and then bias[i] on row i. The rows of b and c go on to a whole vector.
static void multiply(const View c, Into into, const View a, const View b, const float* bias = nullptr) {
  STEP(top, a.rows, BLOCK_ROWS) STEP(k, a.columns, BLOCK_DEPTH) {
    const Index rows = least(BLOCK_ROWS, a.rows - top), depth = least(BLOCK_DEPTH, a.columns - k);
    const bool last = k + depth == a.columns;
    for (Index done = 0, width; done < c.vectors(); done += width) {
      const Index left = c.vectors() - done;
      width = left == 4 ? 2 : least(left, 3);  // a panel of one vector is slow
      (width == 3 ? multiply_panel<3> : width == 2 ? multiply_panel<2> : multiply_panel<1>)(
          c.some_rows(top, rows).some_columns(done * LANES, width * LANES), k ? ACCUMULATE : into,
          a.some_rows(top, rows).some_columns(k, depth),
          b.some_rows(k, depth).some_columns(done * LANES, width * LANES),
          bias && last ? bias + top : nullptr);
    }
  }
}

static Matrix product(const View a, const View b, const float* bias = nullptr) {
  Matrix c(a.rows, b.columns);
  multiply(c, OVERWRITE, a, b, bias);
  return c;
}

// c += a b, where c is part of the flat gradient and so has no room after a row.
static void add_product(const View c, const View a, const View b) {
  if (c.columns % LANES) add(c, product(a, b));
  else multiply(c, ACCUMULATE, a, b);
}
