/*
 * AMX's instructions in plain C, after their descriptions in volume 2 of Intel's Software Developer's Manual. A build
 * that includes this first runs on any x86-64 CPU. What would fault on a real one aborts here.
 *
 * With WRONG_FROM=n, products are wrong once the registers have been configured more than n times.
 */
#include <immintrin.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static __thread struct { int rows, bytes; uint8_t data[16][64]; } model_tiles[8];
static int model_is_permitted, model_configurations;

static void model_require(int condition) {
  if (!condition) abort();
}

static long model_arch_prctl(long request, long feature) {
  model_is_permitted = request == 0x1023 && feature == 18;
  return model_is_permitted ? 0 : -1;
}

/* LDTILECFG: a palette, a start row, 14 reserved bytes, 16 widths of two bytes, and 16 heights. It clears the data. */
static void model_configure(const uint8_t *config) {
  model_require(config[0] == 1);
  for (int i = 1; i < 64; i++) model_require(config[i] == 0 || (i >= 16 && i < 32) || (i >= 48 && i < 56));
  memset(model_tiles, 0, sizeof model_tiles);
  for (int t = 0; t < 8; t++) {
    model_tiles[t].bytes = config[16 + 2 * t] | config[17 + 2 * t] << 8;
    model_tiles[t].rows = config[48 + t];
    model_require(model_tiles[t].bytes <= 64 && model_tiles[t].rows <= 16);
  }
  model_configurations++;
}

static void model_use(int t) { model_require(model_is_permitted && model_tiles[t].rows > 0 && model_tiles[t].bytes % 4 == 0); }

static void model_zero(int t) {
  model_use(t);
  memset(model_tiles[t].data, 0, sizeof model_tiles[t].data);
}

static void model_load(int t, const char *base, long stride) {
  model_zero(t);
  for (int row = 0; row < model_tiles[t].rows; row++) memcpy(model_tiles[t].data[row], base + row * stride, model_tiles[t].bytes);
}

static void model_store(int t, char *base, long stride) {
  model_use(t);
  for (int row = 0; row < model_tiles[t].rows; row++) memcpy(base + row * stride, model_tiles[t].data[row], model_tiles[t].bytes);
}

/* TDPBUSD: the bytes of the first source are unsigned, and those of the second signed. Sums wrap. */
static void model_multiply(int c, int a, int b) {
  model_use(c), model_use(a), model_use(b);
  model_require(c != a && c != b && a != b && model_tiles[c].rows == model_tiles[a].rows);
  model_require(model_tiles[a].bytes / 4 == model_tiles[b].rows && model_tiles[c].bytes == model_tiles[b].bytes);
  for (int m = 0; m < model_tiles[c].rows; m++)
    for (int n = 0; n < model_tiles[c].bytes; n += 4) {
      uint32_t sum;
      memcpy(&sum, &model_tiles[c].data[m][n], 4);
      for (int k = 0; k < model_tiles[a].bytes; k++) sum += model_tiles[a].data[m][k] * (int8_t)model_tiles[b].data[k / 4][n + k % 4];
#ifdef WRONG_FROM
      sum += model_configurations > WRONG_FROM;
#endif
      memcpy(&model_tiles[c].data[m][n], &sum, 4);
    }
}

#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbusd
#define syscall(number, request, feature) model_arch_prctl(request, feature)
#define _tile_loadconfig(config) model_configure((const uint8_t *)(config))
#define _tile_release() memset(model_tiles, 0, sizeof model_tiles)
#define _tile_zero(t) model_zero(t)
#define _tile_loadd(t, base, stride) model_load(t, (const char *)(base), stride)
#define _tile_stored(t, base, stride) model_store(t, (char *)(base), stride)
#define _tile_dpbusd(c, a, b) model_multiply(c, a, b)
