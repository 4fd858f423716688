// PID 1 of a sandbox. docs/guest.md says how it is launched.
#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "channel.h"
#include "file_tool.h"
#include "launch.h"
#include "ports.h"
#include "unpack.h"

#define NOBODY 65534

static int child_signals;

static _Noreturn void hold(void) {
  prctl(PR_SET_NAME, "rollbox-guest");
  write_all(REPORT_FD, &(Failure){NO_FAILURE, 0}, sizeof(Failure));
  close(REPORT_FD);
  for (;;) pause();
}

static void read_options(char **words) {
  for (; *words; words += 2) {
    char *end = NULL;
    int fd = words[1] ? strtol(words[1], &end, 10) : -1;
    if (fd < 0 || *end || fcntl(fd, F_SETFD, FD_CLOEXEC) < 0) die("each option takes an open descriptor");
    if (!strcmp(*words, "--channel-fd")) descriptors.channel = fd;
    else if (!strcmp(*words, "--oom-fd")) descriptors.oom = fd;
    else if (!strcmp(*words, "--cpu-fd")) descriptors.cpu = fd;
    else if (!strcmp(*words, "--user-cpu-fd")) descriptors.user_cpu = fd;
    else if (!strcmp(*words, "--memory-fd")) descriptors.memory = fd;
    else if (!strcmp(*words, "--shortage-fd")) descriptors.shortage = fd;
    else if (!strcmp(*words, "--stall-fd")) descriptors.stall = fd;
    else if (!strcmp(*words, "--keep-fd")) continue;
    else if (!strcmp(*words, "--join-fd") && descriptors.join_count < 8)
      descriptors.joins[descriptors.join_count++] = fd;
    else die("usage: --channel-fd N [--{join,keep}-fd N]... [--{oom,cpu,user-cpu,memory,shortage,stall}-fd N]");
  }
  if (fcntl(descriptors.channel, F_SETFL, O_NONBLOCK) < 0) die("--channel-fd is required");
}

static void open_own_files(void) {
  // Children get their descriptors in these places, so nothing that is meant for them may land there.
  do {
    if ((descriptors.null = open("/dev/null", O_RDWR | O_CLOEXEC)) < 0) die("cannot open /dev/null");
  } while (descriptors.null <= REPORT_FD);
  char self[8];
  descriptors.proc = open("/proc", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (readlinkat(descriptors.proc, "self", self, sizeof self) != 1 || *self != '1')
    die("/proc is not this sandbox's");
}

// The kernel already keeps a namespace's own signals from its PID 1, as long as it has no handler for them.
static void shield(void) {
  if (prctl(PR_SET_DUMPABLE, 0) < 0) die("cannot become non-dumpable");
  // A process may set the limits of any other whose ids are all its own, and a CPU limit kills even PID 1.
  if (setresgid(0, 0, NOBODY) < 0) die("group 65534 must be mapped");
}

static void set_up_signals(void) {
  // Whatever the launcher ignored, workloads start with the defaults.
  for (int number = 1; number < NSIG; number++) signal(number, number == SIGPIPE ? SIG_IGN : SIG_DFL);
  sigset_t children;
  sigemptyset(&children);
  sigaddset(&children, SIGCHLD);
  sigprocmask(SIG_SETMASK, &children, NULL);
  if ((child_signals = signalfd(-1, &children, SFD_NONBLOCK | SFD_CLOEXEC)) < 0) die("signalfd");
}

static void on_child(void *unused) {
  (void)unused;
  struct signalfd_siginfo signals[2];
  if (read(child_signals, signals, sizeof signals) > 0) steps_reap();
}

int main(int count, char **words) {
  if (count == 2 && !strcmp(words[1], HOLD_OPTION)) hold();
  if (count == 3 && !strcmp(words[1], UNPACK_OPTION)) unpack(words[2]);
  if (count > 1 && !strcmp(words[1], FILES_OPTION)) file_tool(count - 2, words + 2);
  // Anywhere else, a kill-all would reach processes that are not the sandbox's.
  if (getpid() != 1) die("must be PID 1 of a PID namespace");
  read_options(words + 1);
  open_own_files();
  shield();
  set_up_signals();
  marks_prepare();
  launch_prepare();
  umask(022);
  // Left to itself, malloc would raise this and keep large buffers after they are freed.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 2 << 20);
  for (;;) {
    steps_advance();
    ports_advance();
    watch(child_signals, POLLIN, on_child, NULL);
    steps_watch();
    channel_flush();
    ports_watch();
    channel_watch();
    loop_wait();
  }
}
