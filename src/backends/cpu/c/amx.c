/*
 * Products of bytes on Intel's AMX. A matrix register has 16 rows of 64 bytes. One instruction multiplies 16 rows of A,
 * 16 elements deep, by 16 columns of B, where an element is four bytes along the sum, as for VNNI.
 */
#if defined(WITH_AMX) && defined(__x86_64__) && defined(__linux__)
#include <immintrin.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SIDE = 16, LINE = 64, MIN_ROWS = 8, PANEL = 64, ROW_OF_PANEL = 4 * PANEL };

/* Registers 0 to 3 hold a 32 by 32 block of sums, 4 and 5 hold rows of A, and 6 and 7 columns of B. */
static const struct __attribute__((aligned(64))) {
  uint8_t palette, start_row, reserved[14];
  uint16_t bytes_in_row[16];
  uint8_t rows[16];
} MATRIX_SHAPES = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};

/* GCC's intrinsics do not tell the compiler that they read and write memory. */
#define ORDER_MEMORY() __asm__ volatile("" ::: "memory")

/*
 * Copies a row of A from its runs into one stretch, a line at a time. If the last 16 elements are not whole, they are
 * moved to the end of their line, behind zeros, so that they meet the last 16 rows of B.
 */
INLINE void stage_row(char *to, intptr_t start, intptr_t runs, const int64_t *run_offsets, intptr_t run) {
  for (intptr_t r = 0; r < runs; r++)
    for (intptr_t at = 0; at < 4 * run; at += LINE)
      __builtin_memcpy(to + 4 * r * run + at, (const char *)(start + run_offsets[r] + at), LINE);
  intptr_t rest = 4 * runs * run % LINE;
  if (rest == 0) return;
  char *last = to + 4 * runs * run - rest, held[LINE];
  __builtin_memcpy(held, last, LINE);
  __builtin_memset(last, 0, LINE);
  __builtin_memcpy(last + LINE - rest, held, LINE);
}

/* Multiplies up to 32 staged rows, at least 16 elements deep, by the panels of B that hold `count` columns. */
static __attribute__((target("amx-tile,amx-int8"))) void multiply_staged(
    const char *a, intptr_t pitch, intptr_t rows, intptr_t depth, const char *b, intptr_t count, int32_t *sums, intptr_t stride) {
  ORDER_MEMORY();
  _tile_loadconfig(&MATRIX_SHAPES);
  for (intptr_t column = 0; column < count; column += 2 * SIDE) {
    const char *columns = b + column / PANEL * depth * ROW_OF_PANEL + column % PANEL * 4;
    _tile_zero(0);
    _tile_zero(1);
    _tile_zero(2);
    _tile_zero(3);
    for (intptr_t d = 0; d < depth; d += SIDE) {
      const char *block = columns + min_integer(d, depth - SIDE) * ROW_OF_PANEL;
      _tile_loadd(4, a + 4 * d, pitch);
      _tile_loadd(6, block, ROW_OF_PANEL);
      _tile_dpbusd(0, 4, 6);
      _tile_loadd(7, block + LINE, ROW_OF_PANEL);
      _tile_dpbusd(1, 4, 7);
      if (rows <= SIDE) continue;
      _tile_loadd(5, a + SIDE * pitch + 4 * d, pitch);
      _tile_dpbusd(2, 5, 6);
      _tile_dpbusd(3, 5, 7);
    }
    _tile_stored(0, sums + column, 4 * stride);
    _tile_stored(1, sums + column + SIDE, 4 * stride);
    if (rows <= SIDE) continue;
    _tile_stored(2, sums + SIDE * stride + column, 4 * stride);
    _tile_stored(3, sums + SIDE * stride + column + SIDE, 4 * stride);
  }
  _tile_release();
  ORDER_MEMORY();
}

static int matrices_work;

/* tiles/matrices.ts calls this, and describes the operands. Returns 0 if it has done nothing. */
static int multiply_matrices(
    intptr_t starts, intptr_t rows, intptr_t runs, intptr_t run_offsets, intptr_t run, intptr_t b, intptr_t count,
    intptr_t sums, intptr_t stride, intptr_t staging, intptr_t pitch) {
  if (!matrices_work || rows < MIN_ROWS) return 0;
  for (intptr_t i = 0; i < rows; i++)
    stage_row((char *)staging + i * pitch, ((const int64_t *)starts)[i], runs, (const int64_t *)run_offsets, run);
  multiply_staged((const char *)staging, pitch, rows, runs * run, (const char *)b, count, (int32_t *)sums, stride);
  return 1;
}

/* Whether a product that uses every register, with a depth that is not whole, equals the plain sums. */
static int matrices_give_plain_sums(void) {
  enum { ROWS = 29, RUNS = 2, RUN = 19, DEPTH = RUNS * RUN, PITCH = 5 * LINE };
  uint8_t a[ROWS + 1][4 * DEPTH];
  int8_t b[DEPTH][PANEL][4];
  int32_t sums[2 * SIDE][PANEL];
  char staging[2 * SIDE][PITCH];
  int64_t starts[ROWS], run_offsets[RUNS] = {0, 4 * RUN};
  uint32_t random = 1;
  for (size_t i = 0; i < sizeof a; i++) ((uint8_t *)a)[i] = (random = random * 1664525 + 1013904223) >> 24;
  for (size_t i = 0; i < sizeof b; i++) ((uint8_t *)b)[i] = (random = random * 1664525 + 1013904223) >> 24;
  for (int i = 0; i < ROWS; i++) starts[i] = (intptr_t)a[i];
  multiply_matrices((intptr_t)starts, ROWS, RUNS, (intptr_t)run_offsets, RUN, (intptr_t)b, PANEL, (intptr_t)sums, PANEL,
                    (intptr_t)staging, PITCH);
  for (int i = 0; i < ROWS; i++)
    for (int j = 0; j < PANEL; j++) {
      int32_t sum = 0;
      for (int d = 0; d < 4 * DEPTH; d++) sum += a[i][d] * b[d / 4][j][d % 4];
      if (sums[i][j] != sum) return 0;
    }
  return 1;
}

/* Linux lets a process use the matrix registers only once it has asked. It refuses on a CPU that has none. */
static __attribute__((constructor)) void try_matrices(void) {
  enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
  matrices_work = syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
  matrices_work = matrices_work && matrices_give_plain_sums();
}
#else
#define multiply_matrices(...) 0
#endif
