/*
 * The threads that all the native devices of a process share, whichever JavaScript thread they belong to. It comes
 * before addon.c in the build.
 *
 * A run that has work to share takes a `Board`, and offers tickets on it, each for a chunk of a command's tasks. A
 * thread of the pool takes one of the board's seats, and then tickets until none is left. The caller takes tickets too,
 * and waits until all are done. So a thread that is late, asleep or busy at another board holds nothing up.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <time.h>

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

enum { SPIN_NANOSECONDS = 500000, MAX_BOARDS = 128 };

typedef int (*Kernel)(const int64_t *args, intptr_t task, intptr_t scratch);

/* What all the commands of a run have in common. The thread in seat `i` has its scratch memory at `scratch + i * stride`. */
typedef struct {
  const Kernel *table;
  intptr_t scratch, stride;
  uint64_t float_mode;
  atomic_int failed;
} Run;

/*
 * A thread may stay seated while one run leaves the board and another takes it. That is safe because boards are never
 * freed, and a board serves only runs with the same number of threads. Seat 0 is the caller's.
 */
typedef struct {
  _Alignas(64) atomic_long remaining;
  _Alignas(64) atomic_long done;
  _Alignas(64) Run *run;
  const int64_t *command;
  long tickets;
  _Alignas(64) int threads;
  atomic_int is_in_use, free_seats;
  atomic_char is_seat_taken[MAX_THREADS];
} Board;

static struct {
  /* It is held to count devices, to take a board, and to start or stop threads. The pool's own threads never take it. */
  pthread_mutex_t management;
  int devices, started;
  pthread_t threads[MAX_THREADS];
  _Alignas(64) pthread_mutex_t sleep;
  pthread_cond_t woken;
  _Alignas(64) atomic_int sleepers;
  _Alignas(64) atomic_int is_stopping, board_count;
} pool = {.management = PTHREAD_MUTEX_INITIALIZER, .sleep = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER};

static Board boards[MAX_BOARDS];

static void run_tasks(Run *run, const int64_t *command, int64_t first, int64_t end, int seat) {
  Kernel kernel = run->table[command[KERNEL]];
  intptr_t scratch = run->scratch + seat * run->stride;
  for (int64_t task = first; task < end && task < command[TASKS]; task++)
    if (kernel(command + HEADER, task, scratch)) run->failed = 1;
}

/* The command cannot end while a ticket is out, so the board's fields hold still. */
static int take_ticket(Board *board, int seat, uint64_t *mode) {
  long ticket = atomic_fetch_sub(&board->remaining, 1);
  if (ticket <= 0) return 0;
  if (*mode != board->run->float_mode) set_float_mode(*mode = board->run->float_mode);
  int64_t chunk = board->command[CHUNK], first = (board->tickets - ticket) * chunk;
  run_tasks(board->run, board->command, first, first + chunk, seat);
  return 1;
}

/* Returns 0 if all seats are taken. */
static int take_seat(Board *board) {
  for (int seat = 1; seat < board->threads; seat++) {
    if (atomic_exchange(&board->is_seat_taken[seat], 1)) continue;
    board->free_seats--;
    return seat;
  }
  return 0;
}

static void leave_seat(Board *board, int seat) {
  board->is_seat_taken[seat] = 0;
  board->free_seats++;
}

/* A board with tickets, at which the thread is seated or can be. */
static Board *board_with_work(Board *seated_at) {
  if (seated_at && seated_at->remaining > 0) return seated_at;
  for (Board *board = boards, *end = boards + pool.board_count; board < end; board++)
    if (board != seated_at && board->free_seats > 0 && board->remaining > 0) return board;
  return 0;
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* The next command mostly comes sooner than a thread could wake. */
static Board *poll_for_work(Board *seated_at) {
  int64_t deadline = now() + SPIN_NANOSECONDS;
  for (int spin = 1; spin % 64 || (!pool.is_stopping && now() < deadline); spin++) {
    Board *board = board_with_work(seated_at);
    if (board) return board;
    RELAX();
  }
  return 0;
}

static void sleep_until_needed(void) {
  pthread_mutex_lock(&pool.sleep);
  pool.sleepers++;
  if (!pool.is_stopping && !board_with_work(0)) pthread_cond_wait(&pool.woken, &pool.sleep);
  pool.sleepers--;
  pthread_mutex_unlock(&pool.sleep);
}

static void *serve(void *unused) {
  uint64_t mode = float_mode();
  Board *board = 0;
  int seat = 0;
  while (!pool.is_stopping) {
    Board *next = poll_for_work(board);
    if (next != board) {
      if (board) leave_seat(board, seat);
      seat = next ? take_seat(next) : 0;
      board = seat ? next : 0;
    }
    if (!next) sleep_until_needed();
    while (board && board->remaining > 0 && take_ticket(board, seat, &mode)) board->done++;
  }
  if (board) leave_seat(board, seat);
  return 0;
}

static void wake(int count) {
  pthread_mutex_lock(&pool.sleep);
  if (count >= pool.sleepers) pthread_cond_broadcast(&pool.woken);
  else while (count-- > 0) pthread_cond_signal(&pool.woken);
  pthread_mutex_unlock(&pool.sleep);
}

/*
 * Returns a board for a run on this many threads, or null if none is left. The pool grows to fill the seats of all the
 * runs that are under way, but beyond `cores` threads only for a run that asks for more by itself.
 */
static Board *take_board(int threads, int cores) {
  pthread_mutex_lock(&pool.management);
  Board *taken = 0;
  int seats = threads - 1;
  for (Board *board = boards; board < boards + pool.board_count; board++) {
    if (board->is_in_use) seats += board->threads - 1;
    else if (!taken && board->threads == threads) taken = board;
  }
  if (!taken && pool.board_count < MAX_BOARDS) {
    taken = &boards[pool.board_count];
    taken->threads = threads;
    taken->free_seats = threads - 1;
    pool.board_count++;
  }
  if (taken) taken->is_in_use = 1;
  int most = (threads > cores ? threads : cores) - 1;
  /* If the system refuses a thread, the others take its share. */
  while (pool.started < seats && pool.started < most && !pthread_create(&pool.threads[pool.started], 0, serve, 0)) pool.started++;
  pthread_mutex_unlock(&pool.management);
  return taken;
}

static void return_board(Board *board) { board->is_in_use = 0; }

/* Runs all the tasks of a command. The caller is in the run's floating-point mode. */
static void share(Board *board, Run *run, const int64_t *command) {
  long tickets = (command[TASKS] + command[CHUNK] - 1) / command[CHUNK];
  board->run = run;
  board->command = command;
  board->tickets = tickets;
  board->done = 0;
  board->remaining = tickets;
  if (pool.sleepers > 0 && board->free_seats > 0) wake(board->free_seats);
  uint64_t mode = run->float_mode;
  while (take_ticket(board, 0, &mode)) tickets--;
  for (int spin = 1; board->done != tickets; spin++)
    if (spin % 1024) RELAX();
    else sched_yield();
}

static void join_pool(void) {
  pthread_mutex_lock(&pool.management);
  pool.devices++;
  pthread_mutex_unlock(&pool.management);
}

/* The threads end with the last device, because Node unloads this code when the last worker that uses it ends. */
static void leave_pool(void) {
  pthread_mutex_lock(&pool.management);
  if (--pool.devices == 0) {
    pool.is_stopping = 1;
    wake(MAX_THREADS);
    while (pool.started > 0) pthread_join(pool.threads[--pool.started], 0);
    pool.board_count = 0;
    pool.is_stopping = 0;
  }
  pthread_mutex_unlock(&pool.management);
}

