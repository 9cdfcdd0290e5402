/**
 * The part of the prelude that converts float16. `plain` has each conversion as an expression of `v0`, for CPUs that
 * have no instruction for it.
 */
export const float16Prelude = (plain: { fromFloat16: string; toFloat16: string }): string => `
#if defined(X86) && LANES == 16
typedef __m256i vf16;
#define widen_vf16 _mm512_cvtph_ps
#define narrow_vf32(x) _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#define pack_vf16(codes) _mm512_cvtepi32_epi16((__m512i)(codes))
#define unpack_vf16(x) (vi32)_mm512_cvtepu16_epi32(x)
#elif defined(X86) && defined(__F16C__)
typedef __m128i vf16;
#define widen_vf16 _mm256_cvtph_ps
#define narrow_vf32(x) _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#define pack_vf16(codes) narrowed((codes) & 0xffff)
#define unpack_vf16(x) (vi32)_mm256_cvtepu16_epi32(x)
#elif defined(NEON)
typedef uint16x4_t vf16;
#define widen_vf16(x) (vf32)vcvt_f32_f16(vreinterpret_f16_u16(x))
#define narrow_vf32(x) vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)(x)))
#define pack_vf16(codes) vmovn_u32((uint32x4_t)(codes))
#define unpack_vf16(x) (vi32)vmovl_u16(x)
#endif

#ifdef widen_vf16
typedef vf16 stored_vf16 __attribute__((aligned(1), may_alias));
#define fromFloat16(codes) widen_vf16(pack_vf16(codes))
#define toFloat16(x) unpack_vf16(narrow_vf32(x))
#define load_vf16(at) widen_vf16(*(stored_vf16 *)(at))
#define store_vf16(at, x) (*(stored_vf16 *)(at) = narrow_vf32(x))
#else
INLINE vf32 fromFloat16(vi32 v0) { return ${plain.fromFloat16}; }
INLINE vi32 toFloat16(vf32 v0) { return ${plain.toFloat16}; }
#define load_vf16(at) fromFloat16(load_vu16(at))
#define store_vf16(at, x) store_low16(at, toFloat16(x))
#endif
`;
