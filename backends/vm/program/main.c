// Connects the guest of a full VM to the host. On Rollbox's own disk it is the first process, until handover.c gives
// that place to systemd. On a user's disk it is a service: rollbox-agent GUEST_PROGRAM.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

int guest_pid;

// A port with no host on it is always "ready", so only changes are waited for.
void poll_edges(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = fd};
  must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll");
}

void keep_controllers(void) {
  write_file("/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids");
  make_folder("/sys/fs/cgroup/controllers");
  write_file("/sys/fs/cgroup/controllers/cgroup.subtree_control", "+cpu +memory +pids");
}

int main(int count, char **words) {
  bool is_first = getpid() == 1;
  if (!is_first && count != 2) return fputs("usage: rollbox-agent GUEST_PROGRAM\n", stderr), 2;
  if (is_first) set_up_machine();
  keep_controllers();
  guest_pid = is_first ? start_guest() : start_guest_in_system(words[1]);
  signal(SIGPIPE, SIG_IGN);
  int poller = must(epoll_create1(EPOLL_CLOEXEC), "epoll");
  int guest = must(syscall(SYS_pidfd_open, guest_pid, 0), "the guest");
  poll_edges(poller, guest);
  control_open(poller);
  relay_open(poller);
  for (;;) {
    while (control_pump() | relay_pump()) continue;
    struct epoll_event events[8];
    for (int ready = epoll_wait(poller, events, 8, -1); ready-- > 0;) {
      // The host sees the ports close.
      if (events[ready].data.fd == guest) return fputs("rollbox-init: the guest has ended\n", stderr), 1;
    }
  }
}
