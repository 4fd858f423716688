/*
 * Saves the pages in which a stopped machine's memory differs from its base file.
 *
 * The output is a series of runs, each a 64-bit offset, a 64-bit size and that many bytes. preload.c reads it.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "keeper.h"

enum { PAGE_BYTES = 4096, BATCH_PAGES = 512 };
/* Bits of an entry in /proc/PID/pagemap. */
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define OF_A_FILE (1ULL << 61)

static int open_of(const char *pid, const char *file) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%s/%s", pid, file);
  return must(open(path, O_RDONLY), path);
}

/* preload.c maps at least the first page from the file, even if that is a hole. */
static uint64_t start_of(const char *pid, const char *name) {
  FILE *maps = fdopen(open_of(pid, "maps"), "r");
  char line[4352], path[4097];
  while (maps && fgets(line, sizeof line, maps)) {
    unsigned long long start, offset;
    if (sscanf(line, "%llx-%*x %*s %llx %*s %*s %4096s", &start, &offset, path) != 3) continue;
    if (!strcmp(path, name)) return start - offset;
  }
  errno = ENOENT;
  return must(-1, name);
}

static bool is_own(uint64_t entry) { return (entry & (PRESENT | SWAPPED)) && !(entry & OF_A_FILE); }

static void read_all(int file, void *into, size_t size, uint64_t offset) {
  errno = EIO;
  if (pread(file, into, size, offset) != (ssize_t)size) must(-1, "read the machine's memory");
}

void save_pages(const char *pid, const char *name, unsigned long long size_bytes, const char *output) {
  static char data[BATCH_PAGES * PAGE_BYTES];
  uint64_t start = start_of(pid, name), entries[BATCH_PAGES];
  int map = open_of(pid, "pagemap"), memory = open_of(pid, "mem");
  FILE *file = fdopen(must(open(output, O_WRONLY | O_CREAT | O_TRUNC, 0644), output), "w");
  for (uint64_t batch = 0; batch < size_bytes; batch += sizeof data) {
    read_all(map, entries, sizeof entries, (start + batch) / PAGE_BYTES * sizeof *entries);
    for (int first = 0, end; first < BATCH_PAGES; first = end + 1) {
      for (end = first; end < BATCH_PAGES && is_own(entries[end]);) end++;
      if (end == first) continue;
      uint64_t run[2] = {batch + first * PAGE_BYTES, (end - first) * PAGE_BYTES};
      read_all(memory, data, run[1], start + run[0]);
      if (!fwrite(run, sizeof run, 1, file) || !fwrite(data, run[1], 1, file)) must(-1, output);
    }
  }
  /* The only copy is about to be this file, so a write that fails late must be heard of now. */
  must(fflush(file), output);
  must(fdatasync(fileno(file)), output);
}
