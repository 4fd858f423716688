/*
 * recorder FIFO LOG PROGRAM ARG...
 *
 * Becomes PROGRAM, and leaves a process behind that copies what comes through FIFO into LOG until it is killed. So a
 * machine's serial output is kept while no daemon runs. LOG never grows: it is a 64-bit count of all the bytes so
 * far, and then a ring with the latest of them.
 */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PIECE_BYTES = 4096, GATHER_US = 1000 };

static long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

/* While the disk refuses it, the machine's port fills up and waits. */
static void put(const void *data, size_t size, off_t offset) {
  while (pwrite(STDOUT_FILENO, data, size, offset) != (ssize_t)size) sleep(1);
}

static _Noreturn void record(uint64_t count, uint64_t ring_bytes) {
  for (char piece[PIECE_BYTES];;) {
    uint64_t place = count % ring_bytes, room = ring_bytes - place;
    long size = must(read(STDIN_FILENO, piece, room < sizeof piece ? room : sizeof piece), "read");
    put(piece, size, sizeof count + place);
    count += size;
    put(&count, sizeof count, 0);
    /* QEMU writes one byte at a time. */
    if (size < PIECE_BYTES) usleep(GATHER_US);
  }
}

int main(int count, char **words) {
  if (count < 4) return fputs("usage: recorder FIFO LOG PROGRAM ARG...\n", stderr), 2;
  int fifo = must(open(words[1], O_RDWR | O_CLOEXEC), words[1]);
  int log = must(open(words[2], O_RDWR | O_CLOEXEC), words[2]);
  uint64_t recorded = 0;
  struct stat about;
  must(pread(log, &recorded, sizeof recorded, 0), words[2]);
  must(fstat(log, &about), words[2]);
  if (must(fork(), "fork") == 0) {
    must(dup2(fifo, STDIN_FILENO), "dup2");
    must(dup2(log, STDOUT_FILENO), "dup2");
    must(syscall(SYS_close_range, STDERR_FILENO, ~0U, 0), "close_range");
    record(recorded, about.st_size - sizeof recorded);
  }
  must(execv(words[3], words + 3), words[3]);
}
