// Connects the guest of a full VM to the host. On Rollbox's own disk it is the first process, until handover.c gives
// that place to systemd. On a user's disk it is a service: rollbox-agent GUEST_PROGRAM.
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "agent.h"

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
  // When this ends, the host sees the ports close.
  return serve_guest(is_first ? start_guest() : start_guest_in_system(words[1]));
}
