/*
 * Moves a sparse file through a series of runs, in the format of backends/host/qemu/program/pages.c.
 *
 *   runs gather FILE RUNS    writes the file's data, without its holes
 *   runs apply RUNS FILE     lays the runs over a file that has its full size already
 */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <unistd.h>

static long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

static void require(int condition) {
  if (!condition) errno = EBADMSG, must(-1, "a run");
}

/* From and to the files' own positions. */
static void copy(int from, int to, uint64_t size) {
  for (long count; size > 0; size -= count) require((count = must(sendfile(to, from, NULL, size), "copy")) > 0);
}

static void gather(int file, int runs) {
  for (off_t start, end = 0; (start = lseek(file, end, SEEK_DATA)) >= 0;) {
    end = must(lseek(file, start, SEEK_HOLE), "seek");
    uint64_t run[2] = {start, end - start};
    require(must(write(runs, run, sizeof run), "write") == sizeof run);
    must(lseek(file, start, SEEK_SET), "seek");
    copy(file, runs, run[1]);
  }
  if (errno != ENXIO) must(-1, "seek");
}

/* The runs may come from any image. They go in rising order, so no more is written than the file holds. */
static void apply(int runs, int file) {
  uint64_t size = must(lseek(file, 0, SEEK_END), "seek"), run[2], end = 0;
  for (long count; (count = must(read(runs, run, sizeof run), "read")) > 0; end = run[0] + run[1]) {
    require(count == sizeof run && run[0] >= end && run[0] < size && run[1] > 0 && run[1] <= size - run[0]);
    must(lseek(file, run[0], SEEK_SET), "seek");
    copy(runs, file, run[1]);
  }
}

int main(int count, char **words) {
  int gathers = count == 4 && !strcmp(words[1], "gather");
  if (!gathers && (count != 4 || strcmp(words[1], "apply") != 0))
    return fputs("usage: runs gather FILE RUNS | runs apply RUNS FILE\n", stderr), 2;
  int from = must(open(words[2], O_RDONLY | O_NOFOLLOW), words[2]);
  int to = must(open(words[3], O_WRONLY | (gathers ? O_CREAT | O_EXCL : 0), 0644), words[3]);
  (gathers ? gather : apply)(from, to);
  must(close(to), words[3]);
  return 0;
}
