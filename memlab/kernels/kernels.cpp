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
constexpr int PANEL_DEPTH = 128, BLOCK_ROWS = 768;  // sized for the L1 and L2 caches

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

// The first `count` lanes only, for the edge of a matrix.
#if defined(__AVX512F__)
static inline unsigned short first_lanes(Index count) { return (1u << least(count, LANES)) - 1; }
static inline Floats load(const float* from, Index count) {
  return __builtin_ia32_loadups512_mask(from, Floats{}, first_lanes(count));
}
static inline void store(float* to, Floats x, Index count) {
  __builtin_ia32_storeups512_mask(to, x, first_lanes(count));
}
#else
static inline Floats load(const float* from, Index count) {
  if (count >= LANES) return load(from);
  Floats x = {};
  FOR(lane, count) x[lane] = from[lane];
  return x;
}
static inline void store(float* to, Floats x, Index count) {
  if (count >= LANES) return store(to, x);
  FOR(lane, count) to[lane] = x[lane];
}
#endif

static inline float sum_lanes(Floats x) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[LANES / 4], total = {};
  __builtin_memcpy(parts, &x, sizeof x);
  UNROLLED FOR(i, LANES / 4) total += parts[i];
  return (total[0] + total[1]) + (total[2] + total[3]);
}

// exp(x) for x <= 0, to single precision: 2^n times a Taylor series in the remainder.
static inline Floats exp_negative(Floats x) {
  x = x < -80.f ? Floats{} - 80.f : x;
  Ints n = __builtin_convertvector(x * 1.44269504f - 0.5f, Ints);
  Floats whole = __builtin_convertvector(n, Floats);
  Floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f, series = Floats{} + 1.f;
  UNROLLED for (int term = 7; term > 0; --term) series = 1.f + series * (r * (1.f / term));
  return series * (Floats)((n + 127) << 23);
}

// ---- Matrix product ----

// Up to VECTORS * LANES columns of c, from as many of b, which are first packed into the L1 cache.
template <int VECTORS>
static void multiply_panel(Index rows, Index depth, Index columns, const float* a, Index a_row,
                           Index a_column, const float* b, Index b_row, Index b_column,
                           const float* start, Index start_row, float* c, Index c_row) {
  Floats panel[PANEL_DEPTH][VECTORS];
  if (b_column == 1) {
    FOR(k, depth) FOR(v, VECTORS) panel[k][v] = load(b + k * b_row + v * LANES, columns - v * LANES);
  } else {
    FOR(k, depth) panel[k][VECTORS - 1] = Floats{};
    FOR(j, columns) UNROLLED FOR(k, depth) ((float*)panel[k])[j] = b[k * b_row + j * b_column];
  }
  for (Index top = 0; top < rows; top += TILE_ROWS) {
    const float* row[TILE_ROWS];
    Floats sum[TILE_ROWS][VECTORS];
    UNROLLED FOR(r, TILE_ROWS) {
      const Index i = least(top + r, rows - 1);
      row[r] = a + i * a_row;
      UNROLLED FOR(v, VECTORS)
        sum[r][v] = start ? load(start + i * start_row + v * LANES, columns - v * LANES) : Floats{};
    }
    FOR(k, depth) UNROLLED FOR(r, TILE_ROWS) UNROLLED FOR(v, VECTORS)
      sum[r][v] += row[r][k * a_column] * panel[k][v];
    UNROLLED FOR(r, TILE_ROWS) if (top + r < rows) UNROLLED FOR(v, VECTORS)
      store(c + (top + r) * c_row + v * LANES, sum[r][v], columns - v * LANES);
  }
}

// c = a b, plus `bias` on every row if there is one. Only c need be contiguous.
extern "C" void matmul(Index rows, Index depth, Index columns, const float* a, Index a_row,
                       Index a_column, const float* b, Index b_row, Index b_column,
                       const float* bias, float* c) {
  for (Index top = 0; top < rows; top += BLOCK_ROWS)
    for (Index k = 0; k < depth; k += PANEL_DEPTH)
      for (Index left = 0; left < columns; left += 2 * LANES) {
        const Index width = least(2 * LANES, columns - left);
        float* corner = c + top * columns + left;
        const float* start = k ? corner : bias ? bias + left : nullptr;
        (width > LANES ? multiply_panel<2> : multiply_panel<1>)(
            least(BLOCK_ROWS, rows - top), least(PANEL_DEPTH, depth - k), width,
            a + top * a_row + k * a_column, a_row, a_column, b + k * b_row + left * b_column, b_row,
            b_column, start, k ? columns : 0, corner, columns);
      }
}

// ---- The MLP's whole gradient: its update is too small to pay for autograd ----

// For each trial. `layers` holds each layer's inputs, outputs, and the offsets of its weight and
// bias in a trial's row. Activations are [feature, example], so that vectors run over examples.
extern "C" void mlp_gradients(Index trials, Index examples, Index input_length, Index target_length,
                              Index vocabulary, Index depth, const Index (*layers)[4],
                              Index row_length, const float* weights, float* gradient,
                              const Index* tokens, const float* shares) {
  const Index length = input_length + target_length;
  Index features = layers[0][0];
  FOR(l, depth) features += layers[l][1];
  Floats* scratch = new Floats[2 * features * (examples / LANES + 1)];

  FOR(trial, trials) {
    const float *w = weights + trial * row_length, *share = shares + trial * examples;
    const Index* token = tokens + trial * examples * length;
    float* g = gradient + trial * row_length;
    Index count = 0;
    while (count < examples && share[count] > 0) ++count;
    const Index vectors = (count + LANES - 1) / LANES, batch = vectors * LANES;
    Floats *x = scratch, *delta = scratch + 2 * features * vectors;

    FOR(i, layers[0][0] * vectors) x[i] = Floats{};
    FOR(e, count) FOR(t, input_length)
      ((float*)x)[(t * vocabulary + token[e * length + t]) * batch + e] = 1;
    FOR(l, depth) {
      const auto [inputs, outputs, weight, bias] = layers[l];
      Floats* y = x + inputs * vectors;
      matmul(outputs, inputs, batch, w + weight, inputs, 1, (float*)x, batch, 1, nullptr, (float*)y);
      FOR(o, outputs) FOR(v, vectors) {
        const Floats sum = y[o * vectors + v] + w[bias + o];
        y[o * vectors + v] = l == depth - 1 ? sum : sum < 0 ? Floats{} : sum;
      }
      x = y;
    }

    // The logits' gradient: softmax minus one-hot, weighted by each example's share.
    delta -= target_length * vocabulary * vectors;
    FOR(t, target_length) FOR(v, vectors) {
      const Index first = t * vocabulary * vectors + v;
      Floats top = x[first], total = {};
      FOR(c, vocabulary) top = x[first + c * vectors] > top ? x[first + c * vectors] : top;
      FOR(c, vocabulary) total += delta[first + c * vectors] = exp_negative(x[first + c * vectors] - top);
      const Floats scale = load(share + v * LANES, count - v * LANES) / total;
      FOR(c, vocabulary) delta[first + c * vectors] *= scale;
    }
    FOR(e, count) FOR(t, target_length)
      ((float*)delta)[(t * vocabulary + token[e * length + input_length + t]) * batch + e] -= share[e];

    for (Index l = depth - 1; l >= 0; --l) {
      const auto [inputs, outputs, weight, bias] = layers[l];
      x -= inputs * vectors;
      const float* dy = (float*)delta;
      matmul(outputs, count, inputs, dy, batch, 1, (float*)x, 1, batch, nullptr, g + weight);
      FOR(o, outputs) {
        Floats total = {};
        FOR(v, vectors) total += delta[o * vectors + v];
        g[bias + o] = sum_lanes(total);
      }
      if (l == 0) break;
      delta -= inputs * vectors;
      matmul(inputs, outputs, batch, w + weight, 1, inputs, dy, batch, 1, nullptr, (float*)delta);
      FOR(i, inputs * vectors) delta[i] = x[i] > 0 ? delta[i] : Floats{};
    }
  }
  delete[] scratch;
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
    z = (z ^ (z >> 15)) * 0x297A2D39u;
    return (Ints)z >= cutoff ? Floats{} + scale : Floats{};
  }
};

static BitLanes lane_numbers() {
  BitLanes numbers = {};
  FOR(lane, LANES) numbers[lane] = lane;
  return numbers;
}

// With a `gate`, the result is also 0 wherever the gate is not positive: ReLU in the same pass.
extern "C" void dropout(Index count, const float* x, const float* gate, float* out,
                        const Mask* settings) {
  const Mask mask = *settings;
  BitLanes element = lane_numbers();
  for (Index i = 0; i < count; i += LANES, element += LANES) {
    Floats kept = load(x + i, count - i) * mask.at(element);
    if (gate) kept = load(gate + i, count - i) <= 0 ? Floats{} : kept;
    store(out + i, kept, count - i);
  }
}

// ---- Attention ----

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
      total += sum_lanes(sum);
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
