/*
 * The Node-API addon behind the native device: memory, runs, and the loading of kernel libraries. It declares the few
 * napi functions that it calls, so building it needs no headers. It follows pool.c, which has the threads.
 *
 * addon.ts describes its functions, and defines STATE_BYTES, MAX_THREADS and the places of a command's words (KERNEL,
 * TASKS, CHUNK, ARGUMENT_COUNT, HEADER and those of a JUMP) on the compiler's command line.
 */
#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

typedef void *Env, *Value, *Call;
int napi_get_cb_info(Env, Call, size_t *, Value *, Value *, void **);
int napi_get_value_int64(Env, Value, int64_t *);
int napi_get_value_string_utf8(Env, Value, char *, size_t, size_t *);
int napi_get_typedarray_info(Env, Value, int *, size_t *, void **, Value *, size_t *);
int napi_create_int64(Env, int64_t, Value *);
int napi_create_string_utf8(Env, const char *, size_t, Value *);
int napi_create_function(Env, const char *, size_t, Value (*)(Env, Call), void *, Value *);
int napi_set_named_property(Env, Value, const char *, Value);
int napi_strict_equals(Env, Value, Value, bool *);
int napi_new_instance(Env, Value, size_t, const Value *, Value *);
int napi_adjust_external_memory(Env, int64_t, int64_t *);
int napi_add_env_cleanup_hook(Env, void (*)(void *), void *);
int napi_remove_env_cleanup_hook(Env, void (*)(void *), void *);

enum { HUGE_PAGE = 1 << 21, BLOCK = 1 << 12, LONG_RUN = 1 << 18, JUMPS_BETWEEN_CHECKS = 256, MAX_HELD_BLOCKS = 16 };

typedef struct Library { void *handle; struct Library *next; } Library;

typedef struct {
  void *mapping;
  size_t capacity, usable;
  Library *libraries;
  int threads, cores, flushes_subnormals;
} Device;
_Static_assert(sizeof(Device) <= STATE_BYTES, "the state must fit its room");

/* Node also calls this for each device that is still open when its worker ends. No run is under way by then. */
static void close_device(void *device) {
  Device *d = device;
  leave_pool();
  for (Library *library = d->libraries, *next; library; library = next) {
    next = library->next;
    dlclose(library->handle);
    free(library);
  }
  munmap(d->mapping, d->capacity + HUGE_PAGE);
}

typedef struct { Value values[6]; int64_t numbers[6]; } Arguments;

static Arguments arguments(Env env, Call call, size_t numbers) {
  Arguments given = {0};
  size_t count = 6;
  napi_get_cb_info(env, call, &count, given.values, 0, 0);
  for (size_t i = 0; i < numbers; i++) napi_get_value_int64(env, given.values[i], &given.numbers[i]);
  return given;
}

static Value number(Env env, int64_t x) {
  Value value = 0;
  napi_create_int64(env, x, &value);
  return value;
}

/* It is defined in features.c, which follows this file in the build. */
static int cpu_features(void);

static Value call_features(Env env, Call call) { return number(env, cpu_features()); }

/* Addresses are set aside for all that the device may ever hold, so nothing moves as it grows. */
static Value call_open(Env env, Call call) {
  for (uint64_t capacity = UINT64_C(1) << 37; capacity >= 1 << 26; capacity /= 2) {
    void *mapping = capacity > SIZE_MAX / 2 ? MAP_FAILED : mmap(0, capacity + HUGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (mapping == MAP_FAILED) continue;
    Device *d = (Device *)(((uintptr_t)mapping + HUGE_PAGE - 1) & -(uintptr_t)HUGE_PAGE);
    if (mprotect(d, HUGE_PAGE, PROT_READ | PROT_WRITE)) {
      munmap(mapping, capacity + HUGE_PAGE);
      break;
    }
#ifdef MADV_HUGEPAGE
    madvise((char *)d + HUGE_PAGE, capacity - HUGE_PAGE, MADV_HUGEPAGE);
#endif
    d->mapping = mapping;
    d->capacity = capacity;
    d->usable = HUGE_PAGE;
    Arguments given = arguments(env, call, 3);
    d->threads = given.numbers[0];
    d->cores = given.numbers[1];
    d->flushes_subnormals = given.numbers[2];
    join_pool();
    napi_add_env_cleanup_hook(env, close_device, d);
    return number(env, (intptr_t)d);
  }
  return number(env, 0);
}

static Value call_reserve(Env env, Call call) {
  Arguments given = arguments(env, call, 2);
  Device *d = (Device *)(intptr_t)given.numbers[0];
  uint64_t size = (given.numbers[1] - given.numbers[0] + HUGE_PAGE - 1) & -(uint64_t)HUGE_PAGE;
  if (size <= d->usable) return number(env, 1);
  if (size > d->capacity || mprotect((char *)d + d->usable, size - d->usable, PROT_READ | PROT_WRITE)) return number(env, 0);
  d->usable = size;
  return number(env, 1);
}

static Value transfer(Env env, Call call, int inwards) {
  Arguments given = arguments(env, call, 1);
  size_t length = 0;
  void *bytes, *place = (void *)(intptr_t)given.numbers[0];
  napi_get_typedarray_info(env, given.values[1], 0, &length, &bytes, 0, 0);
  if (length) memcpy(inwards ? place : bytes, inwards ? bytes : place, length);
  return 0;
}

static Value call_write(Env env, Call call) { return transfer(env, call, 1); }
static Value call_read(Env env, Call call) { return transfer(env, call, 0); }

static int is_zero(const char *bytes, size_t length) { return !bytes[0] && !memcmp(bytes, bytes + 1, length - 1); }

/* Whether the system has found memory for the page at an address, as it has where malloc gives out what was freed. */
static int is_present(char *address) {
  unsigned char flags = 0;
  mincore((void *)((uintptr_t)address & -(uintptr_t)BLOCK), BLOCK, (void *)&flags);
  return flags & 1;
}

/* A page fault costs several times the copy of a page, and less if many pages are asked for at once. */
static void populate(char *start, size_t length) {
#ifdef MADV_POPULATE_WRITE
  if (length < LONG_RUN || is_present(start + length - 2 * BLOCK)) return;
  madvise((void *)((uintptr_t)start & -(uintptr_t)BLOCK), length, MADV_POPULATE_WRITE);
#endif
}

static void copy_to_new_pages(char *to, const char *from, size_t length) {
  populate(to, length);
  if (length) memcpy(to, from, length);
}

static Value call_read_into_zeros(Env env, Call call) {
  Arguments given = arguments(env, call, 1);
  size_t length = 0;
  char *to, *from = (char *)(intptr_t)given.numbers[0];
  napi_get_typedarray_info(env, given.values[1], 0, &length, (void **)&to, 0, 0);
  size_t start = 0, end = 0;
  for (; end + BLOCK <= length; end += BLOCK) {
    if (!is_zero(from + end, BLOCK)) continue;
    copy_to_new_pages(to + start, from + start, end - start);
    start = end + BLOCK;
  }
  copy_to_new_pages(to + start, from + start, length - start);
  return 0;
}

static Value call_locate(Env env, Call call) {
  Arguments given = arguments(env, call, 1);
  size_t length = 0;
  char *start = 0;
  napi_get_typedarray_info(env, given.values[1], 0, &length, (void **)&start, 0, 0);
  if (given.numbers[0]) populate(start, length);
  return number(env, (intptr_t)start);
}

/*
 * calloc has to clear memory that has been used before, while new pages are zeros already and take no room until they
 * are written. So the freed blocks that are large enough are held while the buffer is made.
 */
static Value call_zeros(Env env, Call call) {
  Arguments given = arguments(env, call, 1);
  size_t length = given.numbers[0];
  char *held[MAX_HELD_BLOCKS];
  int count = 0;
  while (count < MAX_HELD_BLOCKS && (held[count] = malloc(length)))
    if (!is_present(held[count++] + length / 2)) break;
  Value buffer = 0;
  napi_new_instance(env, given.values[1], 1, given.values, &buffer);
  while (count) free(held[--count]);
  return buffer;
}

static Value call_report_memory(Env env, Call call) {
  int64_t total;
  napi_adjust_external_memory(env, arguments(env, call, 1).numbers[0], &total);
  return 0;
}

static Value call_map(Env env, Call call) {
  Arguments given = arguments(env, call, 4);
  void *address = (void *)(intptr_t)given.numbers[0];
  int descriptor = given.numbers[1];
  return number(env, mmap(address, given.numbers[3], PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, given.numbers[2]) == address);
}

static Value call_load(Env env, Call call) {
  Arguments given = arguments(env, call, 1);
  Device *d = (Device *)(intptr_t)given.numbers[0];
  char path[8192];
  napi_get_value_string_utf8(env, given.values[1], path, sizeof path, 0);
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL), *table = handle ? dlsym(handle, "tgc_kernels") : 0;
  if (!table) {
    Value message;
    napi_create_string_utf8(env, dlerror(), SIZE_MAX, &message);
    return message;
  }
  Library *library = malloc(sizeof *library);
  if (library) *library = (Library){handle, d->libraries}, d->libraries = library;
  return number(env, (intptr_t)table);
}

/* Counts the turn of a loop, and returns whether the jump is taken. See jumps.ts. */
static int takes_jump(const int64_t *command) {
  const int64_t *args = command + HEADER;
  int64_t *turn = (int64_t *)(intptr_t)args[JUMP_TURN];
  int is_next = command[KERNEL] == JUMP_NEXT;
  *turn = is_next ? *turn + 1 : 0;
  return is_next == (*turn < *(int64_t *)(intptr_t)args[JUMP_LIMIT] && *(uint8_t *)(intptr_t)args[JUMP_CONDITION]);
}

/* Whether this thread is a worker that has been told to end. Node then refuses each call that could run JavaScript. */
static int is_ending(Env env, Value any) {
  bool is_equal;
  return napi_strict_equals(env, any, any, &is_equal) != 0;
}

static Value call_run(Env env, Call call) {
  Arguments given = arguments(env, call, 6);
  Device *d = (Device *)(intptr_t)given.numbers[0];
  const int64_t *command = (const int64_t *)(intptr_t)given.numbers[2];
  /* JavaScript goes on to use this thread, so its mode is put back. */
  uint64_t callers_mode = float_mode();
  Run run = {
      .table = (const Kernel *)(intptr_t)given.numbers[1],
      .scratch = given.numbers[4],
      .stride = given.numbers[5],
      .float_mode = callers_mode | (d->flushes_subnormals ? FLUSH_SUBNORMALS : 0),
  };
  if (d->flushes_subnormals) set_float_mode(run.float_mode);
  Board *board = 0;
  int64_t done = 0, jumps = 0;
  while (done >= 0 && done < given.numbers[3]) {
    if (command[KERNEL] < 0 && takes_jump(command)) {
      /* A loop may never end, and Node cannot interrupt it. Stopping here counts as a failure. */
      if (++jumps % JUMPS_BETWEEN_CHECKS == 0 && is_ending(env, given.values[0])) break;
      done += command[HEADER + JUMP_COMMANDS];
      command += command[HEADER + JUMP_WORDS];
      continue;
    }
    int is_shared = command[TASKS] > command[CHUNK] && d->threads > 1;
    if (is_shared && !board) board = take_board(d->threads, d->cores);
    if (is_shared && board) share(board, &run, command);
    else if (command[TASKS] > 0) run_tasks(&run, command, 0, command[TASKS], 0);
    if (run.failed) break;
    done++;
    command += HEADER + command[ARGUMENT_COUNT];
  }
  if (board) return_board(board);
  if (d->flushes_subnormals) set_float_mode(callers_mode);
  return number(env, done);
}

static Value call_close(Env env, Call call) {
  Device *d = (Device *)(intptr_t)arguments(env, call, 1).numbers[0];
  napi_remove_env_cleanup_hook(env, close_device, d);
  close_device(d);
  return 0;
}

Value napi_register_module_v1(Env env, Value exports) {
  Value function = 0;
#define EXPORT(name) napi_create_function(env, #name, SIZE_MAX, call_##name, 0, &function), napi_set_named_property(env, exports, #name, function)
  EXPORT(features), EXPORT(open), EXPORT(reserve), EXPORT(write), EXPORT(read), EXPORT(read_into_zeros), EXPORT(locate), EXPORT(zeros), EXPORT(report_memory), EXPORT(map), EXPORT(load), EXPORT(run), EXPORT(close);
  return exports;
}
