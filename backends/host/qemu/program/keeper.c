/*
 * Starts QEMU confined, and stays beside it to keep its messages and its end for whichever daemon asks later.
 *
 *   keeper run [join FILE | file-bytes N | read PATH INSIDE | write PATH INSIDE]... -- PROGRAM ARG...
 *   keeper save-pages PID INSIDE SIZE_BYTES OUTPUT
 *   keeper tsc-khz
 *
 * "run" returns once the program has begun, and leaves "pid" and "qemu.log" in the working folder. Descriptors
 * from 3 up go to the program.
 */
#include "keeper.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Just above the containers' ids. The keeper's process id is added, so no two live machines share a user. */
enum { FIRST_USER = 0x71000000, LOG_BYTES_MAX = 64 << 10 };

long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

static int create(const char *path) {
  return must(open(path, O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600), path);
}

/* A guest can make QEMU complain without end, so the log begins again when it is full. */
static void keep_log(int from, int log) {
  char text[4096];
  for (long count, size = 0; (count = read(from, text, sizeof text)) > 0; size += count) {
    if (size > LOG_BYTES_MAX && ftruncate(log, 0) == 0) size = 0;
    if (write(log, text, count) < 0) continue;
  }
}

static _Noreturn void keep(char **words, int begun) {
  int messages[2], log = create("qemu.log"), pid_file = create("pid");
  must(pipe2(messages, O_CLOEXEC), "pipe");
  unsigned user = FIRST_USER + getpid();
  int namespaces = CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS;
  pid_t pid = must(syscall(SYS_clone, namespaces | SIGCHLD, 0, 0, 0, 0), "namespaces");
  if (pid == 0) {
    must(dup2(messages[1], STDOUT_FILENO), "dup2");
    must(dup2(messages[1], STDERR_FILENO), "dup2");
    confine(words, user);
  }
  must(dprintf(pid_file, "%d\n", pid), "pid");
  must(write(begun, "", 1), "pipe");
  /* The program alone holds its sockets, so a refused connection means that it is gone. */
  must(dup2(messages[0], STDIN_FILENO), "dup2");
  must(dup2(log, STDOUT_FILENO), "dup2");
  must(syscall(SYS_close_range, STDERR_FILENO, ~0U, 0), "close_range");
  keep_log(STDIN_FILENO, STDOUT_FILENO);
  int status;
  must(waitpid(pid, &status, 0), "wait");
  if (WIFSIGNALED(status)) dprintf(STDOUT_FILENO, "killed by SIG%s\n", sigabbrev_np(WTERMSIG(status)));
  else dprintf(STDOUT_FILENO, "exit %d\n", WEXITSTATUS(status));
  _exit(0);
}

static int run(char **words) {
  int begun[2];
  must(pipe2(begun, O_CLOEXEC), "pipe");
  if (must(fork(), "fork") == 0) keep(words, begun[1]);
  close(begun[1]);
  return read(begun[0], &(char){0}, 1) == 1 ? 0 : 1;
}

#ifdef __x86_64__
typedef struct {
  double ns, ticks;
} Reading;

/* Of many tries, the one that was interrupted least. */
static Reading read_clocks(void) {
  Reading best = {0, 0};
  for (unsigned long long tries = 0, least = -1; tries < 100; tries++) {
    struct timespec time;
    unsigned long long before = __builtin_ia32_rdtsc();
    clock_gettime(CLOCK_MONOTONIC, &time);
    unsigned long long spent = __builtin_ia32_rdtsc() - before;
    if (spent >= least) continue;
    least = spent;
    best = (Reading){time.tv_sec * 1e9 + time.tv_nsec, before + spent / 2.0};
  }
  return best;
}

static void print_tsc_khz(void) {
  Reading first = read_clocks();
  usleep(200000);
  Reading last = read_clocks();
  printf("%.0f\n", (last.ticks - first.ticks) / (last.ns - first.ns) * 1e6);
}
#endif

int main(int count, char **words) {
  if (count > 2 && !strcmp(words[1], "run")) return run(words + 2);
  if (count == 6 && !strcmp(words[1], "save-pages")) {
    save_pages(words[2], words[3], strtoull(words[4], NULL, 10), words[5]);
    return 0;
  }
#ifdef __x86_64__
  if (count == 2 && !strcmp(words[1], "tsc-khz")) return print_tsc_khz(), 0;
#endif
  fputs("usage: run ... | save-pages ... | tsc-khz\n", stderr);
  return 2;
}
