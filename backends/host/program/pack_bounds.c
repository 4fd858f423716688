/* Keeps a pack within its time, memory and disk, whatever the tree holds. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

enum { LOOK_EVERY_MS = 20, LOOK_ABOVE_BYTES = 1 << 20, MEMORY_BYTES_MAX = 256 << 20 };

struct bounds bounds;

void conclude(const char *verdict) {
  dprintf(STDOUT_FILENO, "%s", verdict);
  _exit(0);
}

void *resize(void *memory, size_t size) {
  if (!(memory = realloc(memory, size))) must(-1, "memory");
  return memory;
}

char *duplicate(const char *text) { return strcpy(resize(NULL, strlen(text) + 1), text); }

uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

void check_bounds(uint64_t total, uint64_t coming) {
  static uint64_t next_look_ms, largest;
  if (total > bounds.bytes) conclude("bytes");
  if (total > largest) largest = total;
  uint64_t now = now_ms();
  if (now < next_look_ms && coming < LOOK_ABOVE_BYTES) return;
  next_look_ms = now + LOOK_EVERY_MS;
  struct stat file;
  struct statvfs disk;
  must(fstat(bounds.output, &file), "output");
  must(fstatvfs(bounds.output, &disk), "output");
  if (file.st_nlink == 0) conclude("abandoned");
  /* The store may be on the same disk, and takes a copy. */
  if ((uint64_t)disk.f_bavail * disk.f_frsize < bounds.spare_bytes + coming + largest) conclude("no-room");
  if (now > bounds.deadline_ms) conclude("late");
}

long unless_changed(long result, const char *what) {
  if (result < 0 && (errno == ENOENT || errno == ELOOP || errno == ENOTDIR)) conclude("changed");
  return must(result, what);
}

void count_memory(int64_t bytes) {
  static int64_t held;
  if ((held += bytes) > MEMORY_BYTES_MAX) conclude("names");
}

void count_padding(uint64_t bytes) {
  static uint64_t padding;
  if ((padding += bytes) > bounds.padding_bytes) conclude("holes");
}
