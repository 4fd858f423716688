/*
 * Prints the sandboxes' system call filter as BPF, so that no start pays for compiling it.
 *
 * Calls that are newer than the list below was checked against answer ENOSYS, as on an older kernel. Those that
 * reach past the namespaces, or open much of the kernel to attack, answer EPERM.
 */
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

/* futex_requeue, of Linux 6.7. Calls this new have the same number on every architecture. */
enum { NEWEST_CALL = 456, GUEST_PID = 1, IOPRIO_WHO_PROCESS = 1, ADVICE_PAGEOUT = 21 };

static const char *const REFUSED[] = {
    /* Mounts and namespaces. */
    "mount", "umount2", "pivot_root", "fsopen", "fsconfig", "fsmount", "fspick", "move_mount", "open_tree",
    "mount_setattr", "setns", "open_by_handle_at",
    /* The machine as a whole. */
    "reboot", "kexec_load", "kexec_file_load", "init_module", "finit_module", "delete_module", "swapon",
    "swapoff", "acct", "quotactl", "quotactl_fd", "syslog", "settimeofday", "clock_settime", "iopl", "ioperm",
    "vhangup", "lookup_dcookie", "uselib", "ustat", "sysfs", "_sysctl", "nfsservctl", "move_pages",
    "migrate_pages",
    /* Large surfaces, and keys, which no namespace divides. */
    "bpf", "perf_event_open", "userfaultfd", "fanotify_init", "modify_ldt", "add_key", "request_key", "keyctl",
    NULL};

/* Their arguments are out of a filter's sight. Libraries fall back to older calls on ENOSYS. */
static const char *const ABSENT[] = {"clone3", "io_uring_setup", "io_uring_enter", "io_uring_register", NULL};

/* With these, a process of the same user could cripple the guest and have the platform blamed. */
static const char *const AIMED_AT_A_PID[] = {"sched_setaffinity", "sched_setscheduler", "sched_setparam",
                                             "sched_setattr", NULL};

static const unsigned NAMESPACES[] = {CLONE_NEWUSER, CLONE_NEWNS,  CLONE_NEWPID,    CLONE_NEWNET,
                                      CLONE_NEWIPC,  CLONE_NEWUTS, CLONE_NEWCGROUP, 0};

static scmp_filter_ctx filter;

static void must(int result, const char *what) {
  if (result >= 0) return;
  fprintf(stderr, "seccomp: %s: %s\n", what, strerror(-result));
  exit(1);
}

static void refuse_if(const char *call, int error, unsigned count, const struct scmp_arg_cmp *conditions) {
  int number = seccomp_syscall_resolve_name(call);
  if (number == __NR_SCMP_ERROR) must(-ENOSYS, call);
  must(seccomp_rule_add_array(filter, SCMP_ACT_ERRNO(error), number, count, conditions), call);
}

/* The kernel ignores the upper half of an int argument, so the filter must too. */
static struct scmp_arg_cmp is(unsigned argument, unsigned value) {
  return SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, 0xffffffff, value);
}

static void refuse_namespaces(void) {
  for (const unsigned *flag = NAMESPACES; *flag; flag++) {
    refuse_if("clone", EPERM, 1, &SCMP_A0(SCMP_CMP_MASKED_EQ, *flag, *flag));
    refuse_if("unshare", EPERM, 1, &SCMP_A0(SCMP_CMP_MASKED_EQ, *flag, *flag));
  }
}

/* Other families load kernel modules on demand, and vsock leaves the network namespace. */
static void refuse_rare_sockets(const char *call) {
  refuse_if(call, EAFNOSUPPORT, 1, &SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
  for (unsigned family = AF_INET + 1; family < AF_NETLINK; family++) {
    if (family != AF_INET6) refuse_if(call, EAFNOSUPPORT, 1, &SCMP_A0(SCMP_CMP_EQ, family));
  }
}

static void shield_guest(void) {
  for (const char *const *call = AIMED_AT_A_PID; *call; call++) {
    refuse_if(*call, EPERM, 1, (struct scmp_arg_cmp[]){is(0, GUEST_PID)});
  }
  refuse_if("prlimit64", EPERM, 2, (struct scmp_arg_cmp[]){is(0, GUEST_PID), SCMP_A2(SCMP_CMP_NE, 0)});
  refuse_if("setpriority", EPERM, 1, (struct scmp_arg_cmp[]){is(1, GUEST_PID)});
  refuse_if("setpriority", EPERM, 1, (struct scmp_arg_cmp[]){is(0, PRIO_USER)});
  refuse_if("ioprio_set", EPERM, 1, (struct scmp_arg_cmp[]){is(1, GUEST_PID)});
  refuse_if("ioprio_set", EPERM, 1, &SCMP_A0(SCMP_CMP_NE, IOPRIO_WHO_PROCESS));
}

/*
 * Waiting for swap is not charged to a time limit, so only the node may page a sandbox out. The advice succeeds and
 * does nothing, as on a host without swap.
 */
static void ignore_paging_out(void) {
  refuse_if("madvise", 0, 1, (struct scmp_arg_cmp[]){is(2, ADVICE_PAGEOUT)});
  refuse_if("process_madvise", EPERM, 1, (struct scmp_arg_cmp[]){is(3, ADVICE_PAGEOUT)});
}

int main(void) {
  filter = seccomp_init(SCMP_ACT_ALLOW);
  if (!filter) must(-ENOMEM, "init");
  must(seccomp_attr_set(filter, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_KILL_PROCESS), "other architectures");
  for (const char *const *call = REFUSED; *call; call++) refuse_if(*call, EPERM, 0, NULL);
  for (const char *const *call = ABSENT; *call; call++) refuse_if(*call, ENOSYS, 0, NULL);
  refuse_namespaces();
  refuse_rare_sockets("socket");
  refuse_rare_sockets("socketpair");
  shield_guest();
  ignore_paging_out();

  /* libseccomp has no rule for a range of calls. BPF jumps are relative, so one can go in front. */
  const struct sock_filter ceiling[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, NEWEST_CALL, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
  };
  if (write(STDOUT_FILENO, ceiling, sizeof ceiling) != sizeof ceiling) must(-errno, "write");
  must(seccomp_export_bpf(filter, STDOUT_FILENO), "export");
  return 0;
}
