/*
 * The first program of a container whose runtime cannot load a compiled system call filter.
 *
 *   confine OWN_FD FILTER_FD PROGRAM ARGUMENT...
 *
 * Loading a filter takes CAP_SYS_ADMIN, or else no_new_privs, which would break sudo. So the runtime grants that
 * capability, in the sandbox's user namespace, and it is gone again before anything of the image runs.
 */
#include <errno.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

static long must(long result, const char *what) {
  if (result >= 0) return result;
  perror(what);
  exit(1);
}

int main(int count, char **words) {
  static struct sock_filter code[BPF_MAXINSNS + 1];
  errno = EINVAL;
  if (count < 4) must(-1, "usage: confine OWN_FD FILTER_FD PROGRAM ARGUMENT...");
  int own = atoi(words[1]), file = atoi(words[2]);
  struct sock_fprog filter = {must(read(file, code, sizeof code), "reading the filter") / sizeof *code, code};
  must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "loading the filter");
  /* When root executes a program, its capabilities become those of the bounding set. */
  must(prctl(PR_CAPBSET_DROP, CAP_SYS_ADMIN), "dropping CAP_SYS_ADMIN");
  must(close(own), "close");
  must(close(file), "close");
  must(execv(words[3], words + 3), words[3]);
}
