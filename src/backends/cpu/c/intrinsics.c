/*
 * The few x86 intrinsics that the prelude uses, as macros over GCC's built-in functions. GCC takes longer to read
 * <immintrin.h> than to compile a small model, and a macro also spares it the inlining of each call.
 */
#if defined(WITHOUT_IMMINTRIN) && defined(__x86_64__) && !defined(__clang__) && !defined(_IMMINTRIN_H_INCLUDED)
#define HAS_INTRINSICS
#define VECTOR(name, type, count) typedef type name __attribute__((vector_size(sizeof(type) * count)));
VECTOR(i8x16, char, 16) VECTOR(i8x32, char, 32) VECTOR(i8x64, char, 64)
VECTOR(i16x8, short, 8) VECTOR(i16x16, short, 16) VECTOR(i16x32, short, 32)
VECTOR(i32x4, int, 4) VECTOR(i32x8, int, 8) VECTOR(i32x16, int, 16)
VECTOR(__m128i, long long, 2) VECTOR(__m256i, long long, 4) VECTOR(__m512i, long long, 8)
VECTOR(f32x16, float, 16)
typedef unsigned short __mmask16;

enum { _MM_FROUND_TO_NEAREST_INT, _MM_FROUND_TO_NEG_INF, _MM_FROUND_TO_POS_INF, CURRENT_ROUNDING = 4, _MM_FROUND_NO_EXC = 8 };

typedef long long unaligned64 __attribute__((aligned(1), may_alias));
typedef __m128i unaligned128 __attribute__((aligned(1), may_alias));
typedef __m256i unaligned256 __attribute__((aligned(1), may_alias));
#define _mm_loadu_si128(at) (*(const unaligned128 *)(at))
#define _mm256_loadu_si256(at) (*(const unaligned256 *)(at))
#define _mm_storel_epi64(at, x) (*(unaligned64 *)(at) = (x)[0])
#define _mm_storeu_si128(at, x) (*(unaligned128 *)(at) = (x))
#define _mm256_storeu_si256(at, x) (*(unaligned256 *)(at) = (x))

#define _mm_packus_epi16(a, b) (__m128i)__builtin_ia32_packuswb128((i16x8)(a), (i16x8)(b))
#define _mm_packus_epi32(a, b) (__m128i)__builtin_ia32_packusdw128((i32x4)(a), (i32x4)(b))

#define _mm256_fmadd_ps __builtin_ia32_vfmaddps256
#define _mm256_sqrt_ps __builtin_ia32_sqrtps256
#define _mm256_min_ps __builtin_ia32_minps256
#define _mm256_max_ps __builtin_ia32_maxps256
#define _mm256_round_ps __builtin_ia32_roundps256
#define _mm256_blendv_ps __builtin_ia32_blendvps256
#define _mm256_cvtph_ps(x) __builtin_ia32_vcvtph2ps256((i16x8)(x))
#define _mm256_cvtps_ph(x, mode) (__m128i)__builtin_ia32_vcvtps2ph256(x, mode)
#define _mm256_castsi256_si128(x) (__m128i)__builtin_ia32_si_si256((i32x8)(x))
#define _mm256_extracti128_si256 __builtin_ia32_extract128i256
#define _mm256_cvtepi8_epi16(x) __builtin_ia32_pmovsxbw256((i8x16)(x))
#define _mm256_cvtepi8_epi32(x) __builtin_ia32_pmovsxbd256((i8x16)(x))
#define _mm256_cvtepu8_epi32(x) __builtin_ia32_pmovzxbd256((i8x16)(x))
#define _mm256_cvtepi16_epi32(x) __builtin_ia32_pmovsxwd256((i16x8)(x))
#define _mm256_cvtepu16_epi32(x) __builtin_ia32_pmovzxwd256((i16x8)(x))
#define _mm256_min_epi32(a, b) __builtin_ia32_pminsd256((i32x8)(a), (i32x8)(b))
#define _mm256_max_epi32(a, b) __builtin_ia32_pmaxsd256((i32x8)(a), (i32x8)(b))
#define _mm256_madd_epi16(a, b) __builtin_ia32_pmaddwd256((i16x16)(a), (i16x16)(b))
#define _mm256_maddubs_epi16(a, b) __builtin_ia32_pmaddubsw256((i8x32)(a), (i8x32)(b))
#define _mm256_dpbusd_avx_epi32(sum, a, b) __builtin_ia32_vpdpbusd_v8si((i32x8)(sum), (i32x8)(a), (i32x8)(b))

/* Most built-ins of AVX-512 take a vector for the lanes that are masked off, and then the mask. */
#define UNMASKED(type) (type){0}, -1
#define _mm512_fmadd_ps(a, b, c) __builtin_ia32_vfmaddps512_mask(a, b, c, -1, CURRENT_ROUNDING)
#define _mm512_sqrt_ps(x) __builtin_ia32_sqrtps512_mask(x, UNMASKED(f32x16), CURRENT_ROUNDING)
#define _mm512_min_ps(a, b) __builtin_ia32_minps512_mask(a, b, UNMASKED(f32x16), CURRENT_ROUNDING)
#define _mm512_max_ps(a, b) __builtin_ia32_maxps512_mask(a, b, UNMASKED(f32x16), CURRENT_ROUNDING)
#define _mm512_roundscale_ps(x, mode) __builtin_ia32_rndscaleps_mask(x, mode, UNMASKED(f32x16), CURRENT_ROUNDING)
#define _mm512_cvtph_ps(x) __builtin_ia32_vcvtph2ps512_mask((i16x16)(x), UNMASKED(f32x16), CURRENT_ROUNDING)
#define _mm512_cvtps_ph(x, mode) (__m256i)__builtin_ia32_vcvtps2ph512_mask(x, mode, UNMASKED(i16x16))
#define _mm512_cvtepi8_epi16(x) __builtin_ia32_pmovsxbw512_mask((i8x32)(x), UNMASKED(i16x32))
#define _mm512_cvtepi8_epi32(x) __builtin_ia32_pmovsxbd512_mask((i8x16)(x), UNMASKED(i32x16))
#define _mm512_cvtepu8_epi32(x) __builtin_ia32_pmovzxbd512_mask((i8x16)(x), UNMASKED(i32x16))
#define _mm512_cvtepi16_epi32(x) __builtin_ia32_pmovsxwd512_mask((i16x16)(x), UNMASKED(i32x16))
#define _mm512_cvtepu16_epi32(x) __builtin_ia32_pmovzxwd512_mask((i16x16)(x), UNMASKED(i32x16))
#define _mm512_cvtepi32_epi8(x) (__m128i)__builtin_ia32_pmovdb512_mask((i32x16)(x), UNMASKED(i8x16))
#define _mm512_cvtepi32_epi16(x) (__m256i)__builtin_ia32_pmovdw512_mask((i32x16)(x), UNMASKED(i16x16))
#define _mm512_min_epi32(a, b) __builtin_ia32_pminsd512_mask((i32x16)(a), (i32x16)(b), UNMASKED(i32x16))
#define _mm512_max_epi32(a, b) __builtin_ia32_pmaxsd512_mask((i32x16)(a), (i32x16)(b), UNMASKED(i32x16))
#define _mm512_madd_epi16(a, b) __builtin_ia32_pmaddwd512_mask((i16x32)(a), (i16x32)(b), UNMASKED(i32x16))
#define _mm512_maddubs_epi16(a, b) __builtin_ia32_pmaddubsw512_mask((i8x64)(a), (i8x64)(b), UNMASKED(i16x32))
#define _mm512_dpbusd_epi32(sum, a, b) __builtin_ia32_vpdpbusd_v16si((i32x16)(sum), (i32x16)(a), (i32x16)(b))
#define _mm512_mask_storeu_ps(at, mask, x) __builtin_ia32_storeups512_mask(at, x, mask)
#define _mm512_mask_cvtepi32_storeu_epi8(at, mask, x) __builtin_ia32_pmovdb512mem_mask(at, (i32x16)(x), mask)
#define _mm512_mask_cvtepi32_storeu_epi16(at, mask, x) __builtin_ia32_pmovdw512mem_mask(at, (i32x16)(x), mask)
#endif
