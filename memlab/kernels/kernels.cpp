// CPU kernels for the shapes that small models have, where general libraries spend most of their
// time on dispatch and copies. Each has a PyTorch twin, at its caller, that defines its result.
// Sums run in a fixed order, so a trial's numbers never depend on its neighbours in a stack.

typedef long long Index;
typedef unsigned Bits;

#if defined(__AVX512F__)
constexpr int LANES = 16, TILE_ROWS = 8;
#elif defined(__AVX__)
constexpr int LANES = 8, TILE_ROWS = 6;
#else
constexpr int LANES = 4, TILE_ROWS = 6;
#endif
constexpr int TILE_COLUMNS = 2 * LANES, PANEL_DEPTH = 192;  // a panel stays in the L1 cache

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int Ints __attribute__((vector_size(4 * LANES)));
typedef Bits BitLanes __attribute__((vector_size(4 * LANES)));

#define FOR(i, n) for (Index i = 0; i < (n); ++i)
#define UNROLLED _Pragma("GCC unroll 16")
static inline Index least(Index a, Index b) { return a < b ? a : b; }
static inline void store(float* to, Floats x) { __builtin_memcpy(to, &x, sizeof x); }
static inline Floats load(const float* from) {
  Floats x;
  __builtin_memcpy(&x, from, sizeof x);
  return x;
}

// ---- Matrix product ----

// c = a b + bias, or c += a b after the first panel, for one packed panel of b.
static void multiply_panel(Index rows, Index columns, Index depth, const float* a, Index a_row,
                           Index a_column, const Floats (*panel)[2], const float* bias, float* c,
                           Index c_row) {
  for (Index top = 0; top < rows; top += TILE_ROWS) {
    const float* row[TILE_ROWS];
    Floats sum[TILE_ROWS][2] = {};
    UNROLLED FOR(r, TILE_ROWS) row[r] = a + least(top + r, rows - 1) * a_row;
    FOR(k, depth) UNROLLED FOR(r, TILE_ROWS) {
      sum[r][0] += row[r][k * a_column] * panel[k][0];
      sum[r][1] += row[r][k * a_column] * panel[k][1];
    }
    UNROLLED FOR(r, TILE_ROWS) if (top + r < rows) {
      float* out = c + (top + r) * c_row;
      const float* start = bias ? bias : out;
      if (columns == TILE_COLUMNS) {
        UNROLLED FOR(v, 2) store(out + v * LANES, sum[r][v] + load(start + v * LANES));
      } else {
        Floats edge[2] = {sum[r][0], sum[r][1]};
        FOR(j, columns) out[j] = ((float*)edge)[j] + start[j];
      }
    }
  }
}

// For each of `count` products, c = a b + bias. Only c's rows need be contiguous.
extern "C" void matmul(Index count, Index rows, Index depth, Index columns, const float* a,
                       Index a_next, Index a_row, Index a_column, const float* b, Index b_next,
                       Index b_row, Index b_column, const float* bias, float* c, Index c_next) {
  Floats panel[PANEL_DEPTH][2];
  FOR(n, count) for (Index k0 = 0; k0 < depth; k0 += PANEL_DEPTH)
  for (Index left = 0; left < columns; left += TILE_COLUMNS) {
    Index width = least(TILE_COLUMNS, columns - left), height = least(PANEL_DEPTH, depth - k0);
    const float* corner = b + n * b_next + k0 * b_row + left * b_column;
    if (width == TILE_COLUMNS && b_column == 1) {
      FOR(k, height) FOR(v, 2) panel[k][v] = load(corner + k * b_row + v * LANES);
    } else {
      FOR(k, height) FOR(v, 2) panel[k][v] = Floats{};
      FOR(j, width) FOR(k, height) ((float*)panel[k])[j] = corner[k * b_row + j * b_column];
    }
    float start[TILE_COLUMNS] = {};
    if (bias) FOR(j, width) start[j] = bias[left + j];
    multiply_panel(rows, width, height, a + n * a_next + k0 * a_column, a_row, a_column, panel,
                   k0 ? nullptr : start, c + n * c_next + left, columns);
  }
}

// ---- Dropout ----

struct Mask {
  Bits low, high, first;
  int cutoff;
  float scale;

  // 0 for a dropped element, else 1 / (1 - rate).
  Floats at(BitLanes element) const {
    BitLanes z = ((element + first) ^ low) * 0x2C1B3C6Du;
    z = ((z ^ (z >> 15)) + high) * 0x297A2D39u;
    z = (z ^ (z >> 15)) * 0x2C1B3C6Du;
    return (Ints)z >= cutoff ? Floats{} + scale : Floats{};
  }
};

static BitLanes lane_numbers() {
  BitLanes numbers = {};
  FOR(lane, LANES) numbers[lane] = lane;
  return numbers;
}

extern "C" void dropout(Index count, const float* x, float* out, const Mask* settings) {
  const Mask mask = *settings;
  BitLanes element = lane_numbers();
  Index i = 0;
  for (; i + LANES <= count; i += LANES, element += LANES)
    store(out + i, load(x + i) * mask.at(element));
  Floats last = mask.at(element);
  FOR(lane, count - i) out[i + lane] = x[i + lane] * last[lane];
}

// ---- Attention ----

// exp(x) for x <= 0, to single precision: 2^n times a Taylor series in the remainder.
static inline Floats exp_negative(Floats x) {
  x = x < -80.f ? Floats{} - 80.f : x;
  Ints n = __builtin_convertvector(x * 1.44269504f - 0.5f, Ints);
  Floats whole = __builtin_convertvector(n, Floats);
  Floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f, series = Floats{} + 1.f;
  UNROLLED for (int term = 7; term > 0; --term) series = 1.f + series * (r * (1.f / term));
  return series * (Floats)((n + 127) << 23);
}

static inline Floats dot(const Floats* a, const Floats* b, Index size) {
  Floats even = {}, odd = {};  // two chains hide the latency of an addition
  FOR(d, size / 2) even += a[2 * d] * b[2 * d], odd += a[2 * d + 1] * b[2 * d + 1];
  return size % 2 ? even + odd + a[size - 1] * b[size - 1] : even + odd;
}

// Each vector lane takes one (example, head) pair, so a head of any size fills the vectors.
// `tensors` holds query, key, value and the output, each [examples, length, heads * size]; going
// backward, the fourth is the output's gradient, and the first three's gradients follow it.
extern "C" void attention(Index examples, Index length, Index heads, Index size, Index causal,
                          Index backward, float** tensors, const Mask* mask) {
  const Index block = length * size, width = heads * size;
  const float scale = 1.f / __builtin_sqrtf(size);
  Floats* scratch = new Floats[7 * block + 3 * length];
  Floats *q = scratch, *k = q + block, *v = k + block, *out = v + block;
  Floats *dq = out + block, *dk = dq + block, *dv = dk + block;
  Floats *weight = dv + block, *kept = weight + length, *dweight = kept + length;
  const Index inputs = backward ? 4 : 3, outputs = backward ? 3 : 1;

  for (Index first = 0; first < examples * heads; first += LANES) {
    Index start[LANES];  // spare lanes repeat the last pair
    FOR(lane, LANES) {
      Index pair = least(first + lane, examples * heads - 1);
      start[lane] = pair / heads * length * width + pair % heads * size;
    }
    FOR(n, inputs) FOR(t, length) FOR(lane, LANES) FOR(d, size)
      ((float*)(scratch + n * block + t * size + d))[lane] = tensors[n][start[lane] + t * width + d];
    FOR(i, outputs * block) scratch[inputs * block + i] = Floats{};
    const BitLanes first_weight = (lane_numbers() + (Bits)first) * (Bits)(length * length);

    FOR(t, length) {
      const Index seen = causal ? t + 1 : length;
      Floats *q_t = q + t * size, *out_t = out + t * size, total = {};
      FOR(s, seen) weight[s] = dot(q_t, k + s * size, size) * scale;
      Floats top = weight[0];
      FOR(s, seen) top = weight[s] > top ? weight[s] : top;
      FOR(s, seen) total += weight[s] = exp_negative(weight[s] - top);
      FOR(s, seen) {
        weight[s] *= 1.f / total;
        kept[s] = mask ? weight[s] * mask->at(first_weight + (Bits)(t * length + s)) : weight[s];
      }
      if (!backward) {
        FOR(s, seen) FOR(d, size) out_t[d] += kept[s] * v[s * size + d];
        continue;
      }
      Floats mean = {};
      FOR(s, seen) mean += dweight[s] = kept[s] * dot(out_t, v + s * size, size);
      FOR(s, seen) {
        const Floats dscore = (dweight[s] - weight[s] * mean) * scale, share = kept[s];
        FOR(d, size) {
          dq[t * size + d] += dscore * k[s * size + d];
          dk[s * size + d] += dscore * q_t[d];
          dv[s * size + d] += share * out_t[d];
        }
      }
    }

    const Index used = least(LANES, examples * heads - first);
    for (Index n = inputs; n < inputs + outputs; ++n) FOR(t, length) FOR(lane, used) FOR(d, size)
      tensors[n][start[lane] + t * width + d] = ((float*)(scratch + n * block + t * size + d))[lane];
  }
  delete[] scratch;
}

// ---- AdamW ----

// One clipped update of each row. The first `decayed` weights of a row take weight decay.
// `rates` holds each row's decay factor, step size and second-moment correction.
extern "C" void adamw(Index rows, Index count, Index decayed, float* weights, const float* gradient,
                      float* mean, float* square, const float* rates, const float* settings) {
  const float forget1 = settings[0], forget2 = settings[1], eps = settings[2], clip = settings[3];
  FOR(row, rows) {  // `count` is a multiple of 16
    const Index start = row * count, end = start + count;
    const float decay = rates[3 * row], step = rates[3 * row + 1], correction = rates[3 * row + 2];
    double total = 0;
    for (Index block = start; block < end; block += 1024) {
      Floats sum = {};
      for (Index i = block; i < least(end, block + 1024); i += LANES)
        sum += load(gradient + i) * load(gradient + i);
      FOR(lane, LANES) total += sum[lane];
    }
    const float ratio = clip / (__builtin_sqrt(total) + 1e-6), shrink = ratio > 1 ? 1 : ratio;
    Ints position = (Ints)lane_numbers();
    for (Index i = start; i < end; i += LANES, position += LANES) {
      Floats g = load(gradient + i) * shrink, m = load(mean + i), v = load(square + i), root;
      store(mean + i, m += (g - m) * forget1);
      store(square + i, v += (g * g - v) * forget2);
      FOR(lane, LANES) root[lane] = __builtin_sqrtf(v[lane]);
      Floats w = load(weights + i);
      w = position < (int)decayed ? w * decay : w;
      store(weights + i, w - step * m / (root * correction + eps));
    }
  }
}
