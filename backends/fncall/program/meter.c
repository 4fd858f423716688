// Holds a run to its time limits, without charging it for time in which the node kept it from running.
//
// The rule is the guest's. At uneven moments the cell's runnable threads are counted. Capped by its quota, they add
// up to the CPU that it would have used on an idle node, and its cgroup says what it did use.
#include <dirent.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "warden.h"

#define SAMPLES_PER_LIMIT 20
#define INTERVAL_MIN (5 * MILLISECOND)
#define INTERVAL_MAX (250 * MILLISECOND)
// A smaller shortfall than this is within the error of sampling.
#define FAIR_SHARE 0.9
#define ALLOWANCE_LIMITS 19
#define ALLOWANCE_MIN (300 * SECOND)

typedef struct {
  int runnable, blocked;
} Census;

// The number after `key`, or else the first.
int64_t read_counter(int fd, const char *key) {
  char text[1024];
  text[must(pread(fd, text, sizeof text - 1, 0), key)] = '\0';
  char *found = strstr(text, key);
  return strtoll(found ? found + strlen(key) : text, NULL, 10);
}

// v2 gives microseconds, and v1 nanoseconds.
Micros cell_cpu(void) { return read_counter(cell.cpu, "usage_usec ") / (cell.own_ooms < 0 ? 1 : 1000); }

static bool read_text(int folder, const char *path, char *text, size_t size) {
  int fd = openat(folder, path, O_RDONLY);
  if (fd < 0) return false;
  long count = read(fd, text, size - 1);
  close(fd);
  text[MOST(count, 0)] = '\0';
  return count > 0;
}

// How long the warden has waited for a core. A program that fills a pipe waits with it.
static Micros own_wait(void) {
  static int fd = -1;
  if (fd < 0) fd = openat(cell.host_proc, "self/schedstat", O_RDONLY);
  return fd < 0 ? 0 : read_counter(fd, " ") / 1000;
}

// Calls `visit` with each numbered folder in `path`, open.
static void each_numbered(int parent, const char *path, void (*visit)(int, long, Census *), Census *census) {
  int fd = openat(parent, path, O_RDONLY | O_DIRECTORY);
  DIR *listing = fd < 0 ? NULL : fdopendir(fd);
  if (!listing) return;
  for (struct dirent *entry; (entry = readdir(listing));) {
    long number = atol(entry->d_name);
    int folder = number > 0 ? openat(fd, entry->d_name, O_RDONLY | O_DIRECTORY) : -1;
    if (folder < 0) continue;
    visit(folder, number, census);
    close(folder);
  }
  closedir(listing);
}

static void count_thread(int folder, long number, Census *census) {
  (void)number;
  char text[128], *name_end;
  if (!read_text(folder, "stat", text, sizeof text) || !(name_end = strrchr(text, ')'))) return;
  census->runnable += name_end[2] == 'R';
  census->blocked += name_end[2] == 'D';
}

static void count_process(int folder, long number, Census *census) {
  (void)number;
  each_numbered(folder, "task", count_thread, census);
}

static void kill_process(int folder, long number, Census *census) {
  (void)census;
  if (number != 1) syscall(SYS_pidfd_send_signal, folder, SIGKILL, NULL, 0);
}

void kill_programs(void) { each_numbered(cell.proc, ".", kill_process, NULL); }

static int core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

static bool node_is_short(void) { return read_counter(cell.shortage, "until ") > now(); }

void meter_start(Meter *meter) {
  *meter = (Meter){.cpu_at_start = cell_cpu(), .own_wait = own_wait()};
  meter->cpu = meter->cpu_at_start;
  meter->started = meter->sampled = now();
}

static Micros time_left(const Meter *meter, const Limits *limits) {
  Micros allowance = MOST(ALLOWANCE_LIMITS * limits->timeout, ALLOWANCE_MIN);
  Micros excused = LEAST(meter->starved, allowance) + LEAST(meter->blocked, cell.blocked_max);
  return limits->timeout + excused - (meter->sampled - meter->started);
}

static Micros cpu_left(const Meter *meter, const Limits *limits) {
  return limits->cpu_timeout ? limits->cpu_timeout - (meter->cpu - meter->cpu_at_start) : INT32_MAX;
}

Micros meter_due(const Meter *meter, const Limits *limits) {
  // The last digits of the clock keep the samples out of step with any rhythm.
  Micros interval = LEAST(limits->timeout / SAMPLES_PER_LIMIT, INTERVAL_MAX) * (0.5 + now() % 101 / 100.0);
  interval = LEAST(interval, cpu_left(meter, limits) * 1000 / (Micros)limits->milli_cpus);
  interval = LEAST(MOST(interval, INTERVAL_MIN), MOST(time_left(meter, limits), MILLISECOND));
  return now() + interval;
}

Verdict meter_sample(Meter *meter, const Limits *limits) {
  Census census = {0};
  Micros time = now(), cpu = cell_cpu(), wait = own_wait();
  each_numbered(cell.proc, ".", count_process, &census);
  Micros span = time - meter->sampled, used = cpu - meter->cpu;
  double cores_wanted = LEAST(LEAST(census.runnable, core_count()), limits->milli_cpus / 1000.0);
  meter->demand += cores_wanted * span;
  meter->used += used;
  if (census.runnable > 0) meter->runnable += span;
  else if (census.blocked > 0 && node_is_short()) meter->held_up += span;
  else if (census.blocked > 0) meter->blocked += span;
  else meter->held_up += LEAST(span, wait - meter->own_wait);
  meter->starved = meter->held_up;
  if (meter->used < FAIR_SHARE * meter->demand) {
    meter->starved += meter->runnable * (1 - (double)meter->used / meter->demand);
  }
  meter->sampled = time;
  meter->cpu = cpu;
  meter->own_wait = wait;

  if (cpu_left(meter, limits) <= 0) return TIMED_OUT;
  if (time_left(meter, limits) > 0) return RAN;
  return time - meter->started - meter->starved >= limits->timeout ? TIMED_OUT : STALLED;
}
