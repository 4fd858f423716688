// What joins the guest to the host in every kind of machine: its socket, its command line, and the relaying loop.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "init.h"

int guest_pid;

int listen_for_relay(void) {
  struct sockaddr_un address = {AF_UNIX, CHANNEL};
  int channel = must(socket(AF_UNIX, SOCK_STREAM, 0), CHANNEL);
  must(bind(channel, (struct sockaddr *)&address, sizeof address), CHANNEL);
  must(listen(channel, 16), CHANNEL);
  return channel;
}

static char *numbered(long descriptor, const char *what) {
  char *number;
  must(asprintf(&number, "%ld", must(descriptor, what)), "memory");
  return number;
}

static char *opened(const char *path, int flags) { return numbered(open(path, flags), path); }

char **guest_words(const char *program, int channel) {
  char *words[] = {(char *)program,
                   "--channel-fd",
                   numbered(channel, CHANNEL),
                   "--join-fd",
                   opened(WORKLOAD "/cgroup.procs", O_WRONLY),
                   "--oom-fd",
                   opened(WORKLOAD "/memory.events", O_RDONLY),
                   "--cpu-fd",
                   opened(WORKLOAD "/cpu.stat", O_RDONLY),
                   "--stall-fd",
                   opened(STALL, O_RDONLY),
                   NULL};
  static char *kept[sizeof words / sizeof *words];
  return memcpy(kept, words, sizeof words);
}

// A port with no host on it is always "ready", so only changes are waited for.
void poll_edges(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = fd};
  must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll");
}

int serve_guest(int pid) {
  guest_pid = pid;
  signal(SIGPIPE, SIG_IGN);
  int poller = must(epoll_create1(EPOLL_CLOEXEC), "epoll");
  int guest = must(syscall(SYS_pidfd_open, guest_pid, 0), "the guest");
  poll_edges(poller, guest);
  control_open(poller);
  relay_open(poller);
  for (;;) {
    while (control_pump() | relay_pump()) continue;
    struct epoll_event events[8];
    for (int count = epoll_wait(poller, events, 8, -1); count-- > 0;) {
      if (events[count].data.fd == guest) return fputs("rollbox-init: the guest has ended\n", stderr), 1;
    }
  }
}
