/* Keeps the layer's file within its bounds, and gives the verdict. A machine's packer has its own of these. */
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

enum { LOOK_EVERY_MS = 20, LOOK_ABOVE_BYTES = 1 << 20 };

void conclude(const char *verdict) {
  dprintf(STDOUT_FILENO, "%s", verdict);
  _exit(0);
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
