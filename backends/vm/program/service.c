// The guest on a user's own disk. Commands get the system's root and all of root's rights, in a PID namespace of
// their own, by which the guest tells them from the system's processes.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

static _Noreturn void become_guest(const char *program, int channel, int system_mounts) {
  char **words = guest_words(program, channel);
  must(setns(system_mounts, CLONE_NEWNS), "setns");
  must(unshare(CLONE_NEWNS), "unshare");
  // Mounts pass both ways, as between any two of the system's processes. Only /proc is the guest's own.
  must(mount(NULL, "/proc", NULL, MS_REC | MS_PRIVATE, NULL), "/proc");
  mount_new("proc", "/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
  must(execve(program, words, (char *[]){"HOME=/", NULL}), program);
  _exit(1);
}

int start_guest_in_system(const char *program) {
  int system_mounts = must(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "/proc/self/ns/mnt");
  // A /run of the agent's own, so that the channel has no path in the system.
  must(unshare(CLONE_NEWNS), "unshare");
  must(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "/");
  mount_new("tmpfs", "/run", 0, "mode=0700,size=1m");
  make_folder(WORKLOAD);
  write_file(STALL, "0\n");
  int channel = listen_for_relay();
  int pid = must(syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0), "clone");
  if (pid == 0) become_guest(program, channel, system_mounts);
  close(channel);
  close(system_mounts);
  write_file("/proc/self/oom_score_adj", "-1000");
  return pid;
}

// limits QUOTA_US MEMORY_MB PROCESSES
void limit_commands(char **words) {
  write_file(WORKLOAD "/cpu.max", "%s 100000", words[0]);
  write_file(WORKLOAD "/memory.max", "%sM", words[1]);
  write_file(WORKLOAD "/pids.max", "%s", words[2]);
}

void sync_system(char **words) { (void)words, sync(); }
