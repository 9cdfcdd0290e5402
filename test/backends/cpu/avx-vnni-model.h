/* AVX-VNNI's VPDPBUSD in plain C. A build that includes this first takes the kernels' AVX-VNNI path on any CPU with AVX2. */
#include <immintrin.h>

static __attribute__((noinline)) __m256i model_dpbusd(__m256i sums, __m256i a, __m256i b) {
  for (int i = 0; i < 32; i++) {
    __v8su lanes = (__v8su)sums;
    lanes[i / 4] += ((__v32qu)a)[i] * ((__v32qs)b)[i];
    sums = (__m256i)lanes;
  }
  return sums;
}

#define __AVXVNNI__ 1
#define _mm256_dpbusd_avx_epi32 model_dpbusd
