/** The part of the prelude that serves vectors of integers. */
export const INTEGER_PRELUDE = `
#define STORED(name, type, count) typedef type name __attribute__((vector_size(sizeof(type) * count), aligned(1), may_alias));
STORED(stored_vi8, int8_t, LANES)
STORED(stored_vu8, uint8_t, LANES)
STORED(stored_vi16, int16_t, LANES)
STORED(stored_vu16, uint16_t, LANES)
STORED(stored_vi8x2, int8_t, 2 * LANES)
typedef int16_t vi16x2 __attribute__((vector_size(4 * LANES)));

#if defined(X86) && LANES == 8
#define X86_INTEGER(name) (vi32)_mm256_##name
#define WHOLE(x) (__m256i)(x)
#define HALF_AT(at) _mm_loadu_si128((const __m128i *)(at))
#elif defined(X86) && defined(__AVX512BW__)
#define X86_INTEGER(name) (vi32)_mm512_##name
#define WHOLE(x) (__m512i)(x)
#define HALF_AT(at) _mm256_loadu_si256((const __m256i *)(at))
#endif

/* GCC converts between these widths a lane at a time. */
#ifdef X86_INTEGER
#define load_vi8(at) X86_INTEGER(cvtepi8_epi32)(_mm_loadu_si128((const __m128i *)(at)))
#define load_vu8(at) X86_INTEGER(cvtepu8_epi32)(_mm_loadu_si128((const __m128i *)(at)))
#define load_vi16(at) X86_INTEGER(cvtepi16_epi32)(HALF_AT(at))
#define load_vu16(at) X86_INTEGER(cvtepu16_epi32)(HALF_AT(at))
#define load_vi8x2(at) X86_INTEGER(cvtepi8_epi16)(HALF_AT(at))
#define min_vi32(a, b) X86_INTEGER(min_epi32)(WHOLE(a), WHOLE(b))
#define max_vi32(a, b) X86_INTEGER(max_epi32)(WHOLE(a), WHOLE(b))
#else
${["vi8", "vu8", "vi16", "vu16"]
  .map((cell) => `#define load_${cell}(at) __builtin_convertvector(*(stored_${cell} *)(at), vi32)`)
  .join("\n")}
#define load_vi8x2(at) (vi32)__builtin_convertvector(*(stored_vi8x2 *)(at), vi16x2)
INLINE vi32 min_vi32(vi32 a, vi32 b) { return select_vi32(a, b, a < b); }
INLINE vi32 max_vi32(vi32 a, vi32 b) { return select_vi32(a, b, a > b); }
#endif

#if defined(X86) && LANES == 8
INLINE __m128i narrowed(vi32 x) {
  return _mm_packus_epi32(_mm256_castsi256_si128(WHOLE(x)), _mm256_extracti128_si256(WHOLE(x), 1));
}
INLINE void store_low16(intptr_t at, vi32 x) { _mm_storeu_si128((__m128i *)at, narrowed(x & 0xffff)); }
INLINE void store_low8(intptr_t at, vi32 x) {
  __m128i halves = narrowed(x & 0xff);
  _mm_storel_epi64((__m128i *)at, _mm_packus_epi16(halves, halves));
}
#elif defined(X86_INTEGER)
INLINE void store_low16(intptr_t at, vi32 x) { _mm256_storeu_si256((__m256i *)at, _mm512_cvtepi32_epi16(WHOLE(x))); }
INLINE void store_low8(intptr_t at, vi32 x) { _mm_storeu_si128((__m128i *)at, _mm512_cvtepi32_epi8(WHOLE(x))); }
#else
INLINE void store_low16(intptr_t at, vi32 x) { *(stored_vi16 *)at = __builtin_convertvector(x, stored_vi16); }
INLINE void store_low8(intptr_t at, vi32 x) { *(stored_vi8 *)at = __builtin_convertvector(x, stored_vi8); }
#endif

/* A masked store holds up later loads from the whole vector's addresses, so a count that is known gets plain stores. */
${[8, 16]
  .map(
    (bits) => `INLINE void store_low${bits}_lanes(intptr_t at, vi32 x, intptr_t count) {
#if defined(X86_INTEGER) && LANES == 16
  if (!__builtin_constant_p(count)) {
    _mm512_mask_cvtepi32_storeu_epi${bits}((void *)at, (__mmask16)((1 << count) - 1), WHOLE(x));
    return;
  }
#endif
  int${bits}_t narrow[LANES];
  store_low${bits}((intptr_t)narrow, x);
  _Pragma("GCC unroll 4") for (int run = LANES / 2, done = 0; run > 0; done += count & run, run /= 2)
    if (count & run) __builtin_memcpy((int${bits}_t *)at + done, narrow + done, run * sizeof *narrow);
}`,
  )
  .join("\n")}

#if defined(X86_INTEGER)
#define dot_vi32(a, b) X86_INTEGER(madd_epi16)(WHOLE(a), WHOLE(b))
#elif defined(NEON)
INLINE vi32 dot_vi32(vi32 a, vi32 b) {
  int16x8_t x = (int16x8_t)a, y = (int16x8_t)b;
  return (vi32)vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y));
}
#else
INLINE vi32 dot_vi32(vi32 a, vi32 b) { return (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16); }
#endif

INLINE vi32 add16_vi32(vi32 a, vi32 b) { return (vi32)((vi16x2)a + (vi16x2)b); }

#if defined(X86_INTEGER)
#define dot2_vi32(a, b) X86_INTEGER(maddubs_epi16)(WHOLE(b), WHOLE(a))
#elif defined(NEON)
INLINE vi32 dot2_vi32(vi32 a, vi32 b) {
  int8x16_t x = (int8x16_t)a, y = (int8x16_t)b;
  return (vi32)vpaddq_s16(vmull_s8(vget_low_s8(x), vget_low_s8(y)), vmull_high_s8(x, y));
}
#else
INLINE vi32 dot2_vi32(vi32 a, vi32 b) {
  vi16x2 x = (vi16x2)a, y = (vi16x2)b;
  return (vi32)((x << 8 >> 8) * (y & 0xff) + (x >> 8) * (y >> 8));
}
#endif

/* Every second signed byte, widened to 16 bits. */
#define EVEN_BYTES(x) (vi32)((vi16x2)(x) << 8 >> 8)
#define ODD_BYTES(x) (vi32)((vi16x2)(x) >> 8)

#if defined(X86_INTEGER) && defined(__AVX512VNNI__)
#define dot4_vi32(sum, a, b) X86_INTEGER(dpbusd_epi32)(WHOLE(sum), WHOLE(a), WHOLE(b))
#elif defined(X86_INTEGER) && LANES == 8 && defined(__AVXVNNI__)
#define dot4_vi32(sum, a, b) X86_INTEGER(dpbusd_avx_epi32)(WHOLE(sum), WHOLE(a), WHOLE(b))
#else
INLINE vi32 dot4_vi32(vi32 sum, vi32 a, vi32 b) {
  return sum + dot_vi32(a & 0x00ff00ff, EVEN_BYTES(b)) + dot_vi32(a >> 8 & 0x00ff00ff, ODD_BYTES(b));
}
#endif

#ifdef X86_INTEGER
INLINE vi32 dot4Small_vi32(vi32 sum, vi32 a, vi32 b) {
  return sum + dot_vi32(X86_INTEGER(maddubs_epi16)(WHOLE(a), WHOLE(b)), splat_vi32(0x00010001));
}
#else
#define dot4Small_vi32 dot4_vi32
#endif

#if defined(NEON) && defined(__ARM_FEATURE_DOTPROD)
#define dot4Signed_vi32(sum, a, b) (vi32)vdotq_s32((int32x4_t)(sum), (int8x16_t)(a), (int8x16_t)(b))
#else
INLINE vi32 dot4Signed_vi32(vi32 sum, vi32 a, vi32 b) {
  return sum + dot_vi32(EVEN_BYTES(a), EVEN_BYTES(b)) + dot_vi32(ODD_BYTES(a), ODD_BYTES(b));
}
#endif
`;
