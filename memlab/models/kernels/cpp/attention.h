// Multi-head attention, between its projections. Each lane takes one example.
#pragma once
#include "dropout.h"

struct Attention {
  Value query, key, value, out;
  Positions at;  // of the queries; the keys start at position 0
  bool causal;
  Mask mask;
  Index heads, examples, first_example;
};

// One head of a vector of examples, copied to and from [position][feature] vectors.
struct Head {
  Index first_feature, size, example, examples;

  void read(Floats* to, const View from) const {
    const Head head = *this;
    const Ints real = lane_numbers() < int(examples - example);
    STEP(column, from.columns, head.examples) FOR(d, head.size)
      *to++ = real ? load(from.row(head.first_feature + d) + column + head.example) : Floats{};
  }
  // Spare lanes lie over the next position, to which they add zeros.
  void add_to(const View to, const Floats* from) const {
    const Head head = *this;
    STEP(column, to.columns, head.examples) FOR(d, head.size) {
      float* place = to.row(head.first_feature + d) + column + head.example;
      store(place, load(place) + *from++);
    }
  }
};

// Three products of a [count][size] matrix m and a vector, with PART features in registers at once.
template <int PART>
struct Products {
  Index count, size;

  // out[s] = x . m[s]
  void dots(Floats* out, const Floats* x, const Floats* m) const {
    STEP(first, size, PART) {
      Floats held[PART];
      UNROLLED(d, PART) held[d] = x[first + d];
      FOR(s, count) {
        Floats sum = first ? out[s] : Floats{};
        UNROLLED(d, PART) sum += held[d] * m[s * size + first + d];
        out[s] = sum;
      }
    }
  }
  // out = the sum of weight[s] m[s]
  void blend(Floats* out, const Floats* weight, const Floats* m) const {
    STEP(first, size, PART) {
      Floats sum[PART] = {};
      FOR(s, count) UNROLLED(d, PART) sum[d] += weight[s] * m[s * size + first + d];
      UNROLLED(d, PART) out[first + d] = sum[d];
    }
  }
  // m[s] += weight[s] x
  void spread(Floats* m, const Floats* weight, const Floats* x) const {
    STEP(first, size, PART) {
      Floats held[PART];
      UNROLLED(d, PART) held[d] = x[first + d];
      FOR(s, count) {
        const Floats times = weight[s];
        UNROLLED(d, PART) m[s * size + first + d] += times * held[d];
      }
    }
  }
};

// Going back, it computes the weights again: keeping them would take length^2 of memory.
template <int PART>
static void attend(const Attention& a, bool back) {
  const Index size = a.query->value.rows / a.heads, keys = a.key->value.columns / a.examples;
  const Positions at = a.at;
  const Mask mask = a.mask;
  const float scale = 1.f / __builtin_sqrtf(size);
  const Block scratch = borrow(LANES * (3 * at.count * size + 4 * keys * size + 3 * keys));
  Floats *q = (Floats*)scratch.get(), *out = q + at.count * size, *dq = out + at.count * size;
  Floats *k = dq + at.count * size, *v = k + keys * size, *dk = v + keys * size, *dv = dk + keys * size;
  Floats *weight = dv + keys * size, *kept = weight + keys, *dscore = kept + keys;

  FOR(h, a.heads) STEP(example, a.examples, LANES) {
    const Head head = {h * size, size, example, a.examples};
    head.read(q, a.query->value), head.read(k, a.key->value), head.read(v, a.value->value);
    if (back) head.read(out, a.out->slope());
    if (back) FOR(i, 2 * keys * size) dk[i] = Floats{};
    const BitLanes examples = (BitLanes)lane_numbers() + Bits(a.first_example + example);
    const BitLanes first_element = (examples * Bits(a.heads) + Bits(h)) * Bits(at.length * at.length);

    FOR(t, at.count) {
      const Index seen = a.causal ? at.first + t + 1 : keys;
      const Products<PART> products = {seen, size};
      products.dots(weight, q + t * size, k);
      Floats top = weight[0], total = {};
      FOR(s, seen) top = weight[s] > top ? weight[s] : top;
      FOR(s, seen) total += weight[s] = power_of_two((weight[s] - top) * (scale * LOG2_E));
      const Floats inverse = 1.f / total;
      const BitLanes element = first_element + Bits((at.first + t) * at.length);
      if (mask.on) FOR(s, seen) kept[s] = weight[s] * inverse * mask.at(element + Bits(s));
      else FOR(s, seen) kept[s] = weight[s] * inverse;
      if (!back) {
        products.blend(out + t * size, kept, v);
        continue;
      }
      products.dots(dscore, out + t * size, v);
      Floats mean = {};
      FOR(s, seen) mean += dscore[s] *= kept[s];
      mean *= inverse;
      FOR(s, seen) dscore[s] = (dscore[s] - weight[s] * mean) * scale;
      products.blend(dq + t * size, dscore, k);
      products.spread(dk, dscore, q + t * size);
      products.spread(dv, kept, out + t * size);
    }

    if (!back) head.add_to(a.out->value, out);
    else head.add_to(a.query->slope(), dq), head.add_to(a.key->slope(), dk), head.add_to(a.value->slope(), dv);
  }
}

static Value attention(Pass& pass, Value query, Value key, Value value, Positions at, bool causal) {
  const Index heads = pass.model.heads, size = query->value.rows / heads;
  Value out = value_of(zeros(query->value.rows, query->value.columns));
  const Attention a = {query, key, value, out, at, causal, next_mask(pass), heads, pass.examples, pass.first_example};
  const auto run = size % 8 == 0 ? attend<8> : size % 4 == 0 ? attend<4> : size % 2 == 0 ? attend<2> : attend<1>;
  run(a, false);
  pass.going_back([=] { run(a, true); });
  return out;
}
