// system DEBIAN_DEVICE SYSTEMD_DEVICE own|apart
//
// Follows "boot". The first process becomes systemd, and a copy of it goes on as the agent. With "own", systemd runs on
// the sandbox's files. With "apart" it runs on the two devices, and has those files at /sandbox.
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent.h"

#define SYSTEMD "/usr/lib/systemd/systemd"
#define SHARED_RUN "/shared-run"

static void mount_run(void) {
  mount_new("tmpfs", SHARED_RUN, MS_NOSUID | MS_NODEV, "mode=0755,size=64m");
  must(mkdir(SHARED_RUN "/lock", 01777), "/run/lock");
  unsigned long long id[2];
  must(getrandom(id, sizeof id, 0), "getrandom");
  write_file(SHARED_RUN "/machine-id", "%016llx%016llx\n", id[0], id[1]);
}

// Commands then reach the system's bus, and the sockets of its services.
static void share_run_with_guest(void) {
  char path[64];
  snprintf(path, sizeof path, "/proc/%d/ns/mnt", guest_pid);
  int theirs = must(open(path, O_RDONLY | O_CLOEXEC), path);
  int ours = must(open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC), "/proc/self/ns/mnt");
  int tree = must(syscall(SYS_open_tree, AT_FDCWD, SHARED_RUN, OPEN_TREE_CLONE | O_CLOEXEC), SHARED_RUN);
  must(setns(theirs, CLONE_NEWNS), "setns");
  must(syscall(SYS_move_mount, tree, "", AT_FDCWD, "/run", MOVE_MOUNT_F_EMPTY_PATH), "/run");
  must(setns(ours, CLONE_NEWNS), "setns");
  close(tree);
  close(ours);
  close(theirs);
}

static const char *mount_apart(const char *debian, const char *systemd) {
  mount_new("tmpfs", "/apart", 0, "mode=0755,size=64m");
  must(chdir("/apart"), "/apart");
  const char *const folders[] = {"debian", "systemd", "upper", "work", NULL};
  for (const char *const *folder = folders; *folder; folder++) make_folder(*folder);
  must(mount(debian, "debian", "erofs", MS_RDONLY, NULL), debian);
  must(mount(systemd, "systemd", "erofs", MS_RDONLY, NULL), systemd);
  mount_new("overlay", "root", 0, "lowerdir=/skeleton:systemd:debian,upperdir=upper,workdir=work");
  make_folder("root/sandbox");
  must(mount("/root", "root/sandbox", NULL, MS_BIND, NULL), "/sandbox");
  must(chdir("/"), "/");
  return "/apart/root";
}

static _Noreturn void become_systemd(const char *root) {
  must(chdir(root), root);
  make_folder("/dev/shm");
  must(mount("/shm", "/dev/shm", NULL, MS_MOVE, NULL), "/dev/shm");
  must(mount("/dev", "dev", NULL, MS_MOVE, NULL), "/dev");
  must(mount("/proc", "proc", NULL, MS_MOVE, NULL), "/proc");
  must(mount("/sys", "sys", NULL, MS_MOVE, NULL), "/sys");
  must(mount(SHARED_RUN, "run", NULL, MS_MOVE, NULL), "/run");
  must(mount(".", "/", NULL, MS_MOVE, NULL), root);
  must(chroot("."), root);
  signal(SIGPIPE, SIG_DFL);
  execle(SYSTEMD, SYSTEMD, NULL, (char *[]){"TERM=linux", NULL});
  _exit(1);
}

void start_system(char **words) {
  bool is_own = !strcmp(words[2], "own");
  mount_run();
  if (is_own) share_run_with_guest();
  const char *root = is_own ? "/root" : mount_apart(words[0], words[1]);
  int parted[2];
  must(pipe2(parted, O_CLOEXEC), "pipe");
  if (must(fork(), "fork") > 0) {
    close(parted[1]);
    must(read(parted[0], &(char){0}, 1), "pipe");
    become_systemd(root);
  }
  // The agent keeps the mounts as they are. Should memory run out, it is not what the kernel picks.
  must(unshare(CLONE_NEWNS), "unshare");
  write_file("/proc/self/oom_score_adj", "-1000");
  close(parted[0]);
  close(parted[1]);
}

// Fails until the consoles take input.
void require_system(char **words) {
  (void)words;
  must(access(SHARED_RUN "/rollbox-ready", F_OK), "the system");
}
