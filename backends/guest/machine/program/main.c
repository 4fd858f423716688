// PID 1 of a microVM. It starts the guest as a container runtime would, and connects it to the host.
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

int guest_pid;

// A port with no host on it is always "ready", so only changes are waited for.
void poll_edges(int poller, int fd) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLOUT | EPOLLET, .data.fd = fd};
  must(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event), "epoll");
}

int main(void) {
  set_up_machine();
  guest_pid = start_guest();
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
      // The kernel panics when its init ends, and that is how the host hears of it.
      if (events[count].data.fd == guest) return fputs("rollbox-init: the guest has ended\n", stderr), 1;
    }
  }
}
