/**
 * What translated kernels need of C: vector types, and the operations that GCC's and Clang's vector extensions lack.
 * Each has a form for any compiler and lane count, and one instruction where the build's flags allow it.
 */
export const prelude = (lanes: number): string => `#include <stdint.h>
#define LANES ${lanes}
#define INLINE static inline __attribute__((always_inline, unused))
#define EACH_LANE for (int i = 0; i < LANES; i++)
typedef float vf32 __attribute__((vector_size(4 * LANES)));
typedef int32_t vi32 __attribute__((vector_size(4 * LANES)));
typedef float stored_vf32 __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint32_t vu32 __attribute__((vector_size(4 * LANES)));
${["int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "float", "double"]
  .map((type) => `typedef ${type} stored_${type} __attribute__((aligned(1), may_alias));`)
  .join("\n")}

/* The commonest operations are macros, which compile sooner than calls that must be inlined. */
#define splat_vf32(x) ((float)(x) - (vf32){0})
#define splat_vi32(x) ((int32_t)(x) + (vi32){0})

#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vi32){__VA_ARGS__})
#endif

#if LANES == 16 && defined(__AVX512F__)
#define X86(name) _mm512_##name##_ps
#define ROUND(x, mode) _mm512_roundscale_ps(x, mode | _MM_FROUND_NO_EXC)
#elif LANES == 8 && defined(__AVX2__) && defined(__FMA__)
#define X86(name) _mm256_##name##_ps
#define ROUND(x, mode) _mm256_round_ps(x, mode | _MM_FROUND_NO_EXC)
#elif LANES == 4 && defined(__aarch64__)
#include <arm_neon.h>
#define NEON
#endif
#if defined(X86) && !defined(HAS_INTRINSICS)
#include <immintrin.h>
#endif

/* Keeps a loaded vector in a register. GCC would load it again for each use. */
#ifdef X86
#define KEEP(x) __asm__("" : "+v"(x))
#else
#define KEEP(x)
#endif

#if defined(X86) && LANES == 8
INLINE vf32 select_vf32(vf32 a, vf32 b, vi32 mask) { return _mm256_blendv_ps(b, a, (vf32)mask); }
#else
INLINE vf32 select_vf32(vf32 a, vf32 b, vi32 mask) { return (vf32)(((vi32)a & mask) | ((vi32)b & ~mask)); }
#endif
INLINE vi32 select_vi32(vi32 a, vi32 b, vi32 mask) { return (a & mask) | (b & ~mask); }

/* lesser and greater give their first operand unless the second is beyond it, so they keep a NaN only there. */
#if defined(X86)
#define fma_vf32 X86(fmadd)
#define sqrt_vf32 X86(sqrt)
#define floor_vf32(x) ROUND(x, _MM_FROUND_TO_NEG_INF)
#define ceil_vf32(x) ROUND(x, _MM_FROUND_TO_POS_INF)
#define round_vf32(x) ROUND(x, _MM_FROUND_TO_NEAREST_INT)
#define lesser(a, b) X86(min)(b, a)
#define greater(a, b) X86(max)(b, a)
#elif defined(NEON)
INLINE vf32 fma_vf32(vf32 a, vf32 b, vf32 c) { return (vf32)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b); }
#define sqrt_vf32(x) (vf32)vsqrtq_f32((float32x4_t)(x))
#define floor_vf32(x) (vf32)vrndmq_f32((float32x4_t)(x))
#define ceil_vf32(x) (vf32)vrndpq_f32((float32x4_t)(x))
#define round_vf32(x) (vf32)vrndnq_f32((float32x4_t)(x))
#else
INLINE vf32 fma_vf32(vf32 a, vf32 b, vf32 c) { return a * b + c; }
INLINE vf32 sqrt_vf32(vf32 x) { EACH_LANE x[i] = __builtin_sqrtf(x[i]); return x; }
INLINE vf32 floor_vf32(vf32 x) { EACH_LANE x[i] = __builtin_floorf(x[i]); return x; }
INLINE vf32 ceil_vf32(vf32 x) { EACH_LANE x[i] = __builtin_ceilf(x[i]); return x; }
INLINE vf32 round_vf32(vf32 x) { EACH_LANE x[i] = __builtin_rintf(x[i]); return x; }
#endif
#ifndef X86
INLINE vf32 lesser(vf32 a, vf32 b) { return select_vf32(b, a, b < a); }
INLINE vf32 greater(vf32 a, vf32 b) { return select_vf32(b, a, b > a); }
#endif

/* x / c, where high + low is 1 / c. */
INLINE vf32 divide(vf32 x, vf32 c, float high, float low) {
#if defined(X86) && LANES == 16
  return fma_vf32(x, splat_vf32(high), x * low);
#else
  return x / c;
#endif
}

/* A lane of all ones is a NaN. */
INLINE vf32 min_vf32(vf32 a, vf32 b) { return (vf32)((vi32)lesser(a, b) | (b != b)); }
INLINE vf32 max_vf32(vf32 a, vf32 b) { return (vf32)((vi32)greater(a, b) | (b != b)); }
INLINE vf32 abs_vf32(vf32 x) { return (vf32)((vi32)x & INT32_MAX); }
INLINE int64_t min_integer(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max_integer(int64_t a, int64_t b) { return a > b ? a : b; }

INLINE int64_t truncate_i64(double x) { return x != x ? 0 : x >= 0x1p63f ? INT64_MAX : x <= -0x1p63f ? INT64_MIN : (int64_t)x; }
INLINE int32_t truncate_i32(double x) { return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : (int32_t)x; }
INLINE vi32 truncate_vi32(vf32 x) {
  vi32 over = x >= 0x1p31f, usable = ~over & (x == x);
  vf32 held = select_vf32(greater(x, splat_vf32(-0x1p31f)), splat_vf32(0), usable);
  return __builtin_convertvector(held, vi32) | (over & INT32_MAX);
}

INLINE void store_lanes(intptr_t at, vf32 x, intptr_t count) {
#if defined(X86) && LANES == 16
  _mm512_mask_storeu_ps((void *)at, (__mmask16)((1 << count) - 1), x);
#else
  const char *from = (const char *)&x;
  char *to = (char *)at;
${[8, 4, 2, 1]
  .filter((run) => run < lanes)
  .map(
    (run) => `  if (count & ${run}) { __builtin_memcpy(to, from, ${4 * run}); to += ${4 * run}; from += ${4 * run}; }`,
  )
  .join("\n")}
#endif
}
`;
