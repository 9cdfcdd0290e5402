/*
 * The Node-API addon behind the native device: memory, threads, and the loading of kernel libraries. It declares the
 * few napi functions that it calls, so building it needs no headers. Threads share work as the wasm device's do.
 *
 * addon.ts describes its functions, and defines STATE_BYTES, MAX_THREADS and the places of a command's words (KERNEL,
 * TASKS, CHUNK, ARGUMENT_COUNT, HEADER and those of a JUMP) on the compiler's command line.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

typedef void *Env, *Value, *Call;
int napi_get_cb_info(Env, Call, size_t *, Value *, Value *, void **);
int napi_get_value_int64(Env, Value, int64_t *);
int napi_get_value_string_utf8(Env, Value, char *, size_t, size_t *);
int napi_get_typedarray_info(Env, Value, int *, size_t *, void **, Value *, size_t *);
int napi_create_int64(Env, int64_t, Value *);
int napi_create_string_utf8(Env, const char *, size_t, Value *);
int napi_create_function(Env, const char *, size_t, Value (*)(Env, Call), void *, Value *);
int napi_set_named_property(Env, Value, const char *, Value);

#if defined(__x86_64__)
#define RELAX() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define RELAX() __asm__ volatile("yield")
#else
#define RELAX()
#endif

/* A thread's floating-point mode, and the bits in it that make subnormal operands and results count as 0. */
#if defined(__x86_64__)
enum { FLUSH_SUBNORMALS = 1 << 15 | 1 << 6 };
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__)
enum { FLUSH_SUBNORMALS = 1 << 24 };
static uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
enum { FLUSH_SUBNORMALS = 0 };
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) {}
#endif

enum { HUGE_PAGE = 1 << 21, BLOCK = 1 << 12, LONG_RUN = 1 << 18, SPIN_NANOSECONDS = 500000 };

typedef int (*Kernel)(const int64_t *args, intptr_t task, intptr_t scratch);
typedef struct Library { void *handle; struct Library *next; } Library;

typedef struct {
  _Alignas(64) atomic_long remaining;
  _Alignas(64) atomic_long done;
  _Alignas(64) const Kernel *table;
  const int64_t *command;
  intptr_t tickets, scratch, stride;
  _Alignas(64) atomic_int sleepers;
  atomic_int failed, stopped, numbered;
  pthread_mutex_t lock;
  pthread_cond_t woken;
  void *mapping;
  size_t capacity, usable;
  Library *libraries;
  int threads, started, flushes_subnormals;
  pthread_t workers[MAX_THREADS];
} Device;
_Static_assert(sizeof(Device) <= STATE_BYTES, "the state must fit its room");

static void run_chunk(Device *d, const int64_t *command, int64_t chunk, intptr_t scratch) {
  Kernel kernel = d->table[command[KERNEL]];
  int64_t end = (chunk + 1) * command[CHUNK];
  for (int64_t task = chunk * command[CHUNK]; task < end && task < command[TASKS]; task++)
    if (kernel(command + HEADER, task, scratch)) d->failed = 1;
}

/* The command cannot end while a ticket is out, so its fields hold still. */
static int take_ticket(Device *d, int thread) {
  long ticket = atomic_fetch_sub(&d->remaining, 1);
  if (ticket > 0) run_chunk(d, d->command, d->tickets - ticket, d->scratch + thread * d->stride);
  return ticket > 0;
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static void *serve(void *device) {
  Device *d = device;
  int thread = ++d->numbered;
  if (d->flushes_subnormals) set_float_mode(float_mode() | FLUSH_SUBNORMALS);
  while (!d->stopped) {
    while (d->remaining > 0 && take_ticket(d, thread)) d->done++;
    int64_t deadline = now() + SPIN_NANOSECONDS;
    for (int spin = 1; d->remaining <= 0 && (spin % 64 || now() < deadline); spin++) RELAX();
    if (d->remaining > 0) continue;
    pthread_mutex_lock(&d->lock);
    d->sleepers++;
    if (d->remaining <= 0 && !d->stopped) pthread_cond_wait(&d->woken, &d->lock);
    d->sleepers--;
    pthread_mutex_unlock(&d->lock);
  }
  return 0;
}

static void wake(Device *d) {
  pthread_mutex_lock(&d->lock);
  pthread_cond_broadcast(&d->woken);
  pthread_mutex_unlock(&d->lock);
}

static void share(Device *d, const int64_t *command, long tickets) {
  /* If the system refuses a thread, the others take its share. */
  while (d->started < d->threads - 1)
    if (pthread_create(&d->workers[d->started], 0, serve, d) == 0) d->started++;
    else d->threads = d->started + 1;
  d->command = command;
  d->tickets = tickets;
  d->done = 0;
  d->remaining = tickets;
  if (d->sleepers) wake(d);
  while (take_ticket(d, 0)) tickets--;
  for (int spin = 1; d->done != tickets; spin++)
    if (spin % 1024) RELAX();
    else sched_yield();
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
  Value value;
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
    if (mprotect(d, HUGE_PAGE, PROT_READ | PROT_WRITE)) break;
#ifdef MADV_HUGEPAGE
    madvise((char *)d + HUGE_PAGE, capacity - HUGE_PAGE, MADV_HUGEPAGE);
#endif
    d->mapping = mapping;
    d->capacity = capacity;
    d->usable = HUGE_PAGE;
    Arguments given = arguments(env, call, 2);
    d->threads = given.numbers[0];
    d->flushes_subnormals = given.numbers[1];
    pthread_mutex_init(&d->lock, 0);
    pthread_cond_init(&d->woken, 0);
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

/* A page fault costs several times the copy of a page, and less if many pages are asked for at once. */
static void copy_to_new_pages(char *to, const char *from, size_t length) {
#ifdef MADV_POPULATE_WRITE
  if (length >= LONG_RUN) madvise((void *)((uintptr_t)to & -(uintptr_t)BLOCK), length, MADV_POPULATE_WRITE);
#endif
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

static Value call_run(Env env, Call call) {
  Arguments given = arguments(env, call, 6);
  Device *d = (Device *)(intptr_t)given.numbers[0];
  const int64_t *command = (const int64_t *)(intptr_t)given.numbers[2];
  d->table = (const Kernel *)(intptr_t)given.numbers[1];
  d->scratch = given.numbers[4];
  d->stride = given.numbers[5];
  d->failed = 0;
  /* JavaScript goes on to use this thread, so its mode is put back. */
  uint64_t callers_mode = float_mode();
  if (d->flushes_subnormals) set_float_mode(callers_mode | FLUSH_SUBNORMALS);
  int64_t done = 0;
  while (done >= 0 && done < given.numbers[3]) {
    if (command[KERNEL] < 0 && takes_jump(command)) {
      done += command[HEADER + JUMP_COMMANDS];
      command += command[HEADER + JUMP_WORDS];
      continue;
    }
    if (command[TASKS] > command[CHUNK]) share(d, command, (command[TASKS] + command[CHUNK] - 1) / command[CHUNK]);
    else if (command[TASKS] > 0) run_chunk(d, command, 0, d->scratch);
    if (d->failed) break;
    done++;
    command += HEADER + command[ARGUMENT_COUNT];
  }
  if (d->flushes_subnormals) set_float_mode(callers_mode);
  return number(env, done);
}

static Value call_close(Env env, Call call) {
  Device *d = (Device *)(intptr_t)arguments(env, call, 1).numbers[0];
  d->stopped = 1;
  wake(d);
  for (int i = 0; i < d->started; i++) pthread_join(d->workers[i], 0);
  for (Library *library = d->libraries, *next; library; library = next) {
    next = library->next;
    dlclose(library->handle);
    free(library);
  }
  munmap(d->mapping, d->capacity + HUGE_PAGE);
  return 0;
}

Value napi_register_module_v1(Env env, Value exports) {
  Value function;
#define EXPORT(name) napi_create_function(env, #name, SIZE_MAX, call_##name, 0, &function), napi_set_named_property(env, exports, #name, function)
  EXPORT(features), EXPORT(open), EXPORT(reserve), EXPORT(write), EXPORT(read), EXPORT(read_into_zeros), EXPORT(map), EXPORT(load), EXPORT(run), EXPORT(close);
  return exports;
}
