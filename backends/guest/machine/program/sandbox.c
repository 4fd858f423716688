// The guest's namespaces, mounts and privileges. They are a container's, so that a workload can neither lift its
// own limits nor harm the guest.
#include <errno.h>
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "init.h"

#define BIT(capability) (1ULL << (capability))
static const unsigned long long CAPABILITIES =
    BIT(CAP_AUDIT_WRITE) | BIT(CAP_CHOWN) | BIT(CAP_DAC_OVERRIDE) | BIT(CAP_FOWNER) | BIT(CAP_FSETID) |
    BIT(CAP_KILL) | BIT(CAP_NET_BIND_SERVICE) | BIT(CAP_SETFCAP) | BIT(CAP_SETGID) | BIT(CAP_SETPCAP) |
    BIT(CAP_SETUID) | BIT(CAP_SYS_CHROOT);

static const struct {
  const char *path;
  int major, minor;
} DEVICES[] = {{"dev/null", 1, 3},    {"dev/zero", 1, 5}, {"dev/full", 1, 7}, {"dev/random", 1, 8},
               {"dev/urandom", 1, 9}, {"dev/tty", 5, 0},  {NULL, 0, 0}};
static const char *const LINKS[][2] = {{"dev/fd", "/proc/self/fd"},       {"dev/stdin", "/proc/self/fd/0"},
                                       {"dev/stdout", "/proc/self/fd/1"}, {"dev/stderr", "/proc/self/fd/2"},
                                       {"dev/ptmx", "pts/ptmx"},          {NULL, NULL}};
// These block a reader for ever, or have it walk all of the machine's memory.
static const char *const MASKED[] = {"proc/kcore",      "proc/kmsg",       "proc/kpagecgroup",
                                     "proc/kpagecount", "proc/kpageflags", NULL};
// Through these, root could turn off the devices that carry the guest's answers and the layers.
static const char *const READ_ONLY[] = {"proc/sys", "proc/bus", "proc/irq", "proc/acpi", "proc/scsi", NULL};

static void make_read_only(const char *path) {
  must(mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL), path);
}

static void view(const char *source, const char *target) {
  must(mount(source, target, NULL, MS_BIND, NULL), target);
  make_read_only(target);
}

static void mount_dev(void) {
  mount_new("tmpfs", "dev", 0, "mode=0755");
  for (int index = 0; DEVICES[index].path; index++) {
    must(mknod(DEVICES[index].path, S_IFCHR | 0666, makedev(DEVICES[index].major, DEVICES[index].minor)), "mknod");
  }
  for (int index = 0; LINKS[index][0]; index++) must(symlink(LINKS[index][1], LINKS[index][0]), "symlink");
  mount_new("devpts", "dev/pts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,gid=5,max=256");
  make_folder("dev/shm");
  must(mount("/shm", "dev/shm", NULL, MS_BIND, NULL), "dev/shm");
  must(mknod("dev/init", S_IFREG | 0755, 0), "dev/init");
  view("/guest", "dev/init");
  make_read_only("dev");
}

static void enter_stage(void) {
  mount_new("tmpfs", "/stage", 0, "mode=0755");
  must(chdir("/stage"), "/stage");
  make_folder("root");
  mount_dev();
  mount_new("proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL);
  for (const char *const *path = READ_ONLY; *path; path++) {
    if (access(*path, F_OK) == 0) view(*path, *path);
  }
  for (const char *const *path = MASKED; *path; path++) {
    if (access(*path, F_OK) == 0) view("dev/null", *path);
  }
  mount_new("tmpfs", "sys", 0, "mode=0755");
  make_folder("sys/devices");
  make_folder("sys/devices/system");
  make_folder("sys/devices/system/cpu");
  view("/sys/devices/system/cpu", "sys/devices/system/cpu");
  make_read_only("sys");
  must(mount(".", "/", NULL, MS_MOVE, NULL), "/stage");
  must(chroot("."), "/stage");
}

// With these calls, a workload's root could starve the guest and have the platform blamed.
static void shield_guest(void) {
#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define IF(value, then, otherwise) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, then, otherwise)
#define REFUSE_IF(call, argument, value) \
  LOAD(nr), IF(call, 0, 3), LOAD(args[argument]), IF(value, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)
  struct sock_filter rules[] = {
      LOAD(arch),
      IF(AUDIT_ARCH_X86_64, 1, 0),
      BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS),
      REFUSE_IF(SYS_sched_setaffinity, 0, 1),
      REFUSE_IF(SYS_sched_setscheduler, 0, 1),
      REFUSE_IF(SYS_sched_setparam, 0, 1),
      REFUSE_IF(SYS_sched_setattr, 0, 1),
      REFUSE_IF(SYS_setpriority, 1, 1),
      REFUSE_IF(SYS_setpriority, 0, PRIO_USER),
      REFUSE_IF(SYS_ioprio_set, 1, 1),
      BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  must(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), "seccomp");
}

static void drop_privileges(void) {
  must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 65536}), "open files");
  must(setrlimit(RLIMIT_NPROC, &(struct rlimit){RLIM_INFINITY, RLIM_INFINITY}), "processes");
  must(setrlimit(RLIMIT_CORE, &(struct rlimit){1, 1}), "core dumps");
  for (int capability = 0; capability < 64; capability++) {
    if (!(CAPABILITIES & BIT(capability))) prctl(PR_CAPBSET_DROP, capability);
  }
  shield_guest();
}

static _Noreturn void become_guest(void) {
  char **words = guest_words("/dev/init", listen_for_relay());
  enter_stage();
  drop_privileges();
  must(execve(words[0], words, (char *[]){"HOME=/", NULL}), "the guest");
  _exit(1);
}

int start_guest(void) {
  make_folder(WORKLOAD);
  write_file(STALL, "0\n");
  // The kernel lets a limit be changed later only if there is one.
  mount_new("tmpfs", "/shm", MS_NOSUID | MS_NODEV, "mode=1777,size=1m,nr_inodes=256");
  int begun[2];
  must(pipe2(begun, O_CLOEXEC), "pipe");
  int pid = must(syscall(SYS_clone, CLONE_NEWPID | CLONE_NEWNS | SIGCHLD, 0, 0, 0, 0), "clone");
  if (pid == 0) become_guest();
  close(begun[1]);
  must(read(begun[0], &(char){0}, 1), "pipe");
  close(begun[0]);
  return pid;
}

// pivot_root moves every process whose root is the old one.
void replace_guest_root(int guest, const char *root) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/ns/mnt", guest);
  int theirs = must(open(path, O_RDONLY | O_CLOEXEC), path);
  int ours = must(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "/proc/self/ns/mnt");
  int tree = must(syscall(SYS_open_tree, AT_FDCWD, root, OPEN_TREE_CLONE | O_CLOEXEC), root);
  must(setns(theirs, CLONE_NEWNS), "setns");
  must(syscall(SYS_move_mount, tree, "", AT_FDCWD, "/root", MOVE_MOUNT_F_EMPTY_PATH), root);
  must(mount("/dev", "/root/dev", NULL, MS_MOVE, NULL), "/dev");
  must(mount("/proc", "/root/proc", NULL, MS_MOVE, NULL), "/proc");
  must(mount("/sys", "/root/sys", NULL, MS_MOVE, NULL), "/sys");
  must(chdir("/root"), root);
  must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
  must(umount2(".", MNT_DETACH), "the stage");
  must(setns(ours, CLONE_NEWNS), "setns");
  close(tree);
  close(ours);
  close(theirs);
}
