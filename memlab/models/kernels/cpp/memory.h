// Scratch memory. The block that was given back last is lent first, while it is still in the cache.
#pragma once
#include <cstdlib>
#include <memory>
#include <new>

#include "vectors.h"

struct Pool {
  void* spare[64] = {};  // for each power of two, a list that is linked through its blocks

  void release() {
    for (void*& list : spare)
      while (list) free(std::exchange(list, *(void**)list));
  }
  ~Pool() { release(); }
};
static thread_local Pool pool;

struct GiveBack {
  int power;
  void operator()(float* block) const {
    if (!power) return free(block);
    *(void**)block = std::exchange(pool.spare[power], block);
  }
};
using Block = std::unique_ptr<float[], GiveBack>;

static Block borrow(Index floats) {
  void* block = nullptr;
#ifdef MEMLAB_CHECKED  // for the tests: exact sizes show an overrun, and NaNs a read before a write
  if (posix_memalign(&block, 64, 4 * floats)) throw std::bad_alloc();
  return Block((float*)__builtin_memset(block, 0xFF, 4 * floats), {0});
#else
  const int power = 64 - __builtin_clzll((4 * floats - 1) | 63);
  void*& list = pool.spare[power];
  if (list) block = std::exchange(list, *(void**)list);
  else if (posix_memalign(&block, 64, Index(1) << power)) throw std::bad_alloc();
  return Block((float*)block, {power});
#endif
}
