/*
 * Loaded into QEMU, to make the files in /base copy-on-write memory.
 *
 * QEMU leaves only shared memory out of a saved state, opens such a file for writing, and gives a freed page back
 * by punching a hole in it. So it is told that the memory is shared, and gets a private mapping of a read-only file.
 * This is no protection: the files are on read-only mounts, and without this library QEMU cannot open them.
 */
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BASES "/base/"
enum { DESCRIPTORS_MAX = 1024, NAME_BYTES_MAX = 64, GRAIN_BYTES = 1 << 20 };

/* By descriptor. QEMU keeps a memory's file open for as long as it runs. */
static char names[DESCRIPTORS_MAX][NAME_BYTES_MAX];

static bool is_base(int file) { return file >= 0 && file < DESCRIPTORS_MAX && names[file][0]; }

static int open_file(const char *path, int flags, mode_t mode) {
  bool base = strncmp(path, BASES, strlen(BASES)) == 0;
  int file = syscall(SYS_openat, AT_FDCWD, path, base ? O_RDONLY | O_CLOEXEC : flags, mode);
  if (file >= 0 && file < DESCRIPTORS_MAX) snprintf(names[file], NAME_BYTES_MAX, "%s", base ? path : "");
  return file;
}

int open64(const char *path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return open_file(path, flags, mode);
}

int __open64_2(const char *path, int flags) { return open_file(path, flags, 0); }

/* QEMU goes on to drop the private pages, which is all that is wanted. */
int fallocate64(int file, int mode, off64_t offset, off64_t size) {
  return is_base(file) ? 0 : syscall(SYS_fallocate, file, mode, offset, size);
}

static void *map(void *at, size_t size, int access, int flags, int file, off_t offset) {
  return (void *)syscall(SYS_mmap, at, size, access, flags, file, offset);
}

/* Holes stay anonymous memory. Through the file, each first write would also leave a page of zeros in the cache. */
static bool map_data(char *start, off_t size, int access, int file) {
  for (off_t from = 0, to; from >= 0 && from < size; from = lseek(file, to, SEEK_DATA)) {
    to = (lseek(file, from, SEEK_HOLE) / GRAIN_BYTES + 1) * GRAIN_BYTES;
    if (to > size) to = size;
    from -= from % GRAIN_BYTES;
    if (map(start + from, to - from, access, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, file, from) == MAP_FAILED)
      return false;
    if (to == size) return true;
  }
  return errno == ENXIO;
}

/* Lays what pages.c saved over the base, if there is such a file. */
static bool load_pages(char *start, uint64_t size, const char *name) {
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s.pages", name);
  int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY);
  if (file < 0) return errno == ENOENT;
  uint64_t run[2];
  ssize_t count;
  errno = EIO;
  while ((count = read(file, run, sizeof run)) == sizeof run) {
    if (run[0] > size || run[1] > size - run[0]) break;
    if (read(file, start + run[0], run[1]) != (ssize_t)run[1]) break;
  }
  close(file);
  return count == 0;
}

void *mmap64(void *at, size_t size, int access, int flags, int file, off64_t offset) {
  if (!is_base(file)) return map(at, size, access, flags, file, offset);
  char *start = map(at, size, access, (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) return start;
  return map_data(start, size, access, file) && load_pages(start, size, names[file]) ? start : MAP_FAILED;
}
