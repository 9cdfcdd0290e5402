/* Finds which of the `FEATURES` in addon.ts this CPU has. */
#if defined(__x86_64__)
#include <cpuid.h>

static int cpu_features(void) {
#define HAS __builtin_cpu_supports
  __builtin_cpu_init();
  if (!(HAS("avx2") && HAS("fma"))) return 0;
  int features = FEATURE_AVX2;
  if (HAS("avx512f") && HAS("avx512vl") && HAS("avx512bw") && HAS("avx512dq")) features |= FEATURE_AVX512;
  if (HAS("avx512vnni")) features |= FEATURE_VNNI;
  /* Older compilers have no names for the rest. Bits 24 and 25 are AMX's registers and its products of bytes. */
  unsigned last_leaf, a, b, c, d;
  __cpuid_count(7, 0, last_leaf, b, c, d);
  if ((d >> 24 & 3) == 3) features |= FEATURE_AMX;
  __cpuid_count(7, 1, a, b, c, d);
  if (last_leaf >= 1 && a >> 4 & 1) features |= FEATURE_AVX_VNNI;
  return features;
}
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

/* The bit is HWCAP_ASIMDDP. */
static int cpu_features(void) { return getauxval(AT_HWCAP) >> 20 & 1 ? FEATURE_DOTPROD : 0; }
#elif defined(__aarch64__) && defined(__APPLE__)
/* Every Mac with an Arm processor has it. */
static int cpu_features(void) { return FEATURE_DOTPROD; }
#else
static int cpu_features(void) { return 0; }
#endif
