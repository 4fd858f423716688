/* The "reclaim" and "prefetch" instructions. Both are best efforts, and give up at a deadline. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"

enum { TICK_MS = 250, PATIENCE_MS = 2000, BARREN_PASSES = 3, NOISE_BYTES = 512 << 10 };
enum { BATCH_PAGES = 1024, STRIDE_BYTES = 64 << 20 };

#define PAGE_IS_SWAPPED (1ull << 62)

static long long now_ms(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000LL + time.tv_nsec / 1000000;
}

/* The number after the first `key` in the file. */
static long long read_number(int file, const char *key) {
  char text[8192];
  text[must(pread(file, text, sizeof text - 1, 0), "read")] = '\0';
  char *found = strstr(text, key);
  return found ? atoll(found + strlen(key)) : 0;
}

static void interrupt(int number) { (void)number; }

/*
 * One pass is not enough: it may only note which pages were used lately, and a page that it begins to write stays
 * charged until a later pass finds it clean. And one pass may never end, against a process that keeps faulting:
 * the ticks break it off.
 */
void reclaim_memory(char **args) {
  int control = must(open(args[0], O_WRONLY), args[0]);
  int usage = must(open(args[2], O_RDONLY), args[2]), stat = must(open(args[3], O_RDONLY), args[3]);
  long long progress_ms = now_ms(), deadline_ms = progress_ms + atoll(args[4]);
  long long left = read_number(usage, ""), lowest = left, goal = left - atoll(args[1]);
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt}, NULL);
  struct timeval tick = {0, TICK_MS * 1000};
  setitimer(ITIMER_REAL, &(struct itimerval){tick, tick}, NULL);
  for (int barren = 0; left > goal && barren < BARREN_PASSES && now_ms() < deadline_ms;) {
    char amount[24];
    long result = write(control, amount, sprintf(amount, "%lld", left - goal));
    bool broken_off = result < 0 && errno == EINTR;
    /* EAGAIN: v2 found less than it was asked for. */
    if (!broken_off && errno != EAGAIN) must(result, args[0]);
    bool writing = read_number(stat, "dirty ") + read_number(stat, "writeback ") > NOISE_BYTES;
    left = read_number(usage, "");
    if (left < lowest - NOISE_BYTES) lowest = left, progress_ms = now_ms(), barren = 0;
    else if (now_ms() - progress_ms > PATIENCE_MS || !(writing || broken_off)) barren++;
    else if (writing) usleep(10000);
  }
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
}

typedef struct {
  pid_t pid;
  int handle, pagemap;
  long long deadline_ms;
} Target;

/* Maps the swapped pages of a range by reading a byte of each, which also waits until they have arrived. */
static void touch(const Target *target, uintptr_t from, uintptr_t to) {
  const uintptr_t page = sysconf(_SC_PAGESIZE);
  for (; from < to && now_ms() < target->deadline_ms; from += BATCH_PAGES * page) {
    uint64_t entries[BATCH_PAGES];
    struct iovec pages[BATCH_PAGES];
    char bytes[BATCH_PAGES];
    long size = pread(target->pagemap, entries, sizeof entries, from / page * sizeof *entries);
    size_t count = 0;
    for (long index = 0; index < size / (long)sizeof *entries && from + index * page < to; index++) {
      if (entries[index] & PAGE_IS_SWAPPED) pages[count++] = (struct iovec){(void *)(from + index * page), 1};
    }
    if (count > 0) process_vm_readv(target->pid, &(struct iovec){bytes, count}, 1, pages, count, 0);
  }
}

/* Starts the reads of a whole range at once. A fault would ask for a few pages, and wait for them. */
static void request(const Target *target, uintptr_t from, uintptr_t to) {
  for (; from < to && now_ms() < target->deadline_ms; from += STRIDE_BYTES) {
    struct iovec range = {(void *)from, to - from < STRIDE_BYTES ? to - from : STRIDE_BYTES};
    syscall(SYS_process_madvise, target->handle, &range, 1, MADV_WILLNEED, 0);
  }
}

typedef void Visit(const Target *, uintptr_t from, uintptr_t to);

/* A process that has ended meanwhile has no ranges. */
static void each_swapped_range(pid_t pid, long long deadline_ms, Visit *visit) {
  char path[48], *line = NULL;
  size_t size = 0;
  sprintf(path, "/proc/%d/pagemap", pid);
  Target target = {pid, syscall(SYS_pidfd_open, pid, 0), open(path, O_RDONLY), deadline_ms};
  sprintf(path, "/proc/%d/smaps", pid);
  FILE *maps = fopen(path, "r");
  for (unsigned long from = 0, to = 0, first, last; maps && now_ms() < deadline_ms && getline(&line, &size, maps) > 0;) {
    if (sscanf(line, "%lx-%lx ", &first, &last) == 2) from = first, to = last;
    else if (!strncmp(line, "Swap:", 5) && atol(line + 5) > 0) visit(&target, from, to);
  }
  if (maps) fclose(maps);
  free(line);
  close(target.handle);
  close(target.pagemap);
}

void prefetch_memory(char **args) {
  long long deadline_ms = now_ms() + atoll(args[1]);
  for (Visit *const *visit = (Visit *const[]){request, touch, NULL}; *visit; visit++) {
    FILE *processes = fopen(args[0], "r");
    if (!processes) must(-1, args[0]);
    for (int pid; fscanf(processes, "%d", &pid) == 1;) each_swapped_range(pid, deadline_ms, *visit);
    fclose(processes);
  }
}
