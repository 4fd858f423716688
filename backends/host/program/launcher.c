/*
 * Forks on the daemon's behalf, because forking a large Node process takes tens of milliseconds.
 *
 * The arguments are instructions (instructions.c) for the launcher itself. It then answers "0 0 \n" and reads
 * requests from stdin until that closes. A request is a 32-bit little-endian size, then words that each end with
 * NUL: a number, then instructions. Each request runs in a child of its own. When the child has ended, the
 * answer is one line: the number, the exit status, and the start of what the child printed.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

enum { JOBS_MAX = 4096, REQUEST_BYTES_MAX = 1 << 20, OUTPUT_BYTES_MAX = 2000, NOT_STARTED = 125 };

static struct job {
  pid_t pid;
  int output;
  unsigned long long number;
} jobs[JOBS_MAX];
static int job_count;

static void answer(unsigned long long number, int status, char *text) {
  for (char *at = text; (at = strchr(at, '\n'));) *at = ' ';
  must(dprintf(STDOUT_FILENO, "%llu %d %s\n", number, status, text), "answer");
}

/* Ends the launcher if the daemon has gone. A request that was cut short is never begun. */
static void receive(void *into, size_t size) {
  for (size_t done = 0; done < size;) {
    long count = must(read(STDIN_FILENO, (char *)into + done, size - done), "read");
    if (count == 0) exit(0);
    done += count;
  }
}

static _Noreturn void work(char *request, size_t size, int output) {
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  must(dup2(output, STDOUT_FILENO), "dup2");
  must(dup2(output, STDERR_FILENO), "dup2");
  must(dup2(must(open("/dev/null", O_RDONLY), "/dev/null"), STDIN_FILENO), "dup2");
  must(syscall(SYS_close_range, 3, ~0U, 0), "close_range");
  must(setsid(), "setsid");

  char **words = calloc(size + 1, sizeof *words);
  if (!words) must(-1, "calloc");
  size_t count = 0;
  for (size_t at = 0; at < size; at += strlen(request + at) + 1) words[count++] = request + at;
  perform(words + 1);
  exit(0);
}

static void begin(void) {
  static char request[REQUEST_BYTES_MAX + 1];
  uint8_t head[4];
  receive(head, sizeof head);
  uint32_t size = head[0] | head[1] << 8 | head[2] << 16 | (uint32_t)head[3] << 24;
  errno = EMSGSIZE;
  if (size == 0 || size > REQUEST_BYTES_MAX) must(-1, "request");
  receive(request, size);
  request[size] = '\0';
  unsigned long long number = strtoull(request, NULL, 10);

  /* The pipe is read only after the child's end, so a child that prints too much must not block on it. */
  int ends[2] = {-1, -1};
  errno = EAGAIN;
  pid_t pid = job_count < JOBS_MAX && pipe2(ends, O_NONBLOCK) == 0 ? fork() : -1;
  if (pid == 0) work(request, size, ends[1]);
  if (pid > 0) {
    jobs[job_count++] = (struct job){pid, ends[0], number};
  } else {
    char text[200];
    snprintf(text, sizeof text, "cannot fork: %m");
    answer(number, NOT_STARTED, text);
    close(ends[0]);
  }
  close(ends[1]);
}

/* Children that are not jobs are guests whose runtime has left them. */
static void reap(void) {
  int status;
  for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    for (struct job *job = jobs; job < jobs + job_count; job++) {
      if (job->pid != pid) continue;
      char text[OUTPUT_BYTES_MAX + 1];
      ssize_t size = read(job->output, text, OUTPUT_BYTES_MAX);
      text[size > 0 ? size : 0] = '\0';
      answer(job->number, WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), text);
      close(job->output);
      *job = jobs[--job_count];
      break;
    }
  }
}

int main(int count, char **words) {
  (void)count;
  umask(0);
  must(syscall(SYS_close_range, 3, ~0U, 0), "close_range");
  perform(words + 1);
  must(prctl(PR_SET_CHILD_SUBREAPER, 1), "subreaper");
  sigset_t child;
  sigemptyset(&child);
  sigaddset(&child, SIGCHLD);
  sigprocmask(SIG_BLOCK, &child, NULL);
  int signals = must(signalfd(-1, &child, 0), "signalfd");
  answer(0, 0, (char[]){""});

  for (;;) {
    struct pollfd watched[] = {{signals, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}};
    must(poll(watched, 2, -1), "poll");
    if (watched[0].revents) {
      struct signalfd_siginfo ignored;
      must(read(signals, &ignored, sizeof ignored), "signalfd");
      reap();
    }
    if (watched[1].revents) begin();
  }
}
