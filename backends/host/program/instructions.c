/* The system calls that the daemon can have the launcher make. launcher.ts says what each one takes. */
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include "launcher.h"

static const char *current = "launcher";

long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s %s: %m\n", current, what);
  _exit(1);
}

void write_text(const char *path, int flags, const char *text) {
  int file = must(open(path, O_WRONLY | flags, 0644), path);
  for (size_t left = strlen(text); left > 0;) {
    long count = must(write(file, text, left), path);
    text += count;
    left -= count;
  }
  must(close(file), path);
}

static void do_folder(char **args) { must(mkdir(args[0], strtoul(args[1], NULL, 8)), args[0]); }
static void do_own(char **args) { must(lchown(args[0], atol(args[1]), atol(args[1])), args[0]); }
static void do_enter(char **args) { must(chdir(args[0]), args[0]); }
static void do_write(char **args) { write_text(args[0], 0, args[1]); }
static void do_create(char **args) { write_text(args[0], O_CREAT | O_EXCL, args[1]); }
static void do_link(char **args) { must(symlink(args[1], args[0]), args[0]); }
static void do_open_read(char **args) { must(open(args[0], O_RDONLY), args[0]); }
static void do_open_write(char **args) { must(open(args[0], O_WRONLY), args[0]); }
static void do_unmount(char **args) { must(umount2(args[0], MNT_DETACH), args[0]); }
static void do_mount(char **args) { must(mount(args[0], args[1], args[0], 0, args[2]), args[0]); }

static void do_device(char **args) {
  must(mknod(args[0], S_IFCHR | 0666, makedev(atoi(args[1]), atoi(args[2]))), args[0]);
}

static void do_copy(char **args) {
  int from = must(open(args[0], O_RDONLY), args[0]);
  int to = must(open(args[1], O_WRONLY | O_CREAT | O_EXCL, strtoul(args[2], NULL, 8)), args[1]);
  while (must(sendfile(to, from, NULL, 1 << 30), args[1]) > 0) continue;
  close(from);
  close(to);
}

static void do_listen(char **args) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  errno = ENAMETOOLONG;
  if (strlen(args[0]) >= sizeof address.sun_path) must(-1, args[0]);
  strcpy(address.sun_path, args[0]);
  int channel = must(socket(AF_UNIX, SOCK_STREAM, 0), args[0]);
  must(bind(channel, (struct sockaddr *)&address, sizeof address), args[0]);
  must(listen(channel, 16), args[0]);
}

/* Later mounts of the parent namespace still arrive, such as a shared store that was mounted again. */
static void do_unshare_mounts(char **args) {
  (void)args;
  must(unshare(CLONE_NEWNS), "");
  must(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "/");
}

static void do_read_only(char **args) {
  const unsigned long long attributes[4] = {1 /* struct mount_attr, with MOUNT_ATTR_RDONLY to be set */};
  must(mount(args[0], args[0], NULL, MS_BIND | MS_REC, NULL), args[0]);
  must(syscall(SYS_mount_setattr, AT_FDCWD, args[0], AT_RECURSIVE, attributes, sizeof attributes), args[0]);
}

static void do_stdio(char **args) {
  int file = must(open(args[0], O_RDWR), args[0]);
  must(dup2(file, STDIN_FILENO), args[0]);
  must(dup2(file, STDOUT_FILENO), args[0]);
  close(file);
}

static void do_count_ooms(char **args) {
  int counter = must(eventfd(0, 0), "eventfd"), folder = must(open(args[0], O_PATH), args[0]);
  int watched = must(openat(folder, "memory.oom_control", O_RDONLY), args[0]);
  int control = must(openat(folder, "cgroup.event_control", O_WRONLY), args[0]);
  must(dprintf(control, "%d %d", counter, watched), args[0]);
  close(control);
  close(watched);
  close(folder);
}

/* Core scheduling. EINVAL: the kernel is built without it. ENODEV: no core has two threads. */
static void do_own_cores(char **args) {
  (void)args;
  enum { SCHED_CORE = 62, CREATE = 1, THREAD_GROUP = 1 };
  int result = prctl(SCHED_CORE, CREATE, 0, THREAD_GROUP, 0);
  if (errno != EINVAL && errno != ENODEV) must(result, "");
  dprintf(STDOUT_FILENO, "%s\n", result == 0 ? "on" : errno == ENODEV ? "needless" : "absent");
}

static void do_exec(char **args) { must(execvp(args[0], args), args[0]); }

static const struct instruction {
  const char *name;
  int arg_count;
  void (*run)(char **args);
} INSTRUCTIONS[] = {
    {"folder", 2, do_folder},
    {"own", 2, do_own},
    {"enter", 1, do_enter},
    {"write", 2, do_write},
    {"create", 2, do_create},
    {"link", 2, do_link},
    {"device", 3, do_device},
    {"copy", 3, do_copy},
    {"open-read", 1, do_open_read},
    {"open-write", 1, do_open_write},
    {"open-tap", 2, open_tap},
    {"listen", 1, do_listen},
    {"stdio", 1, do_stdio},
    {"unshare-mounts", 0, do_unshare_mounts},
    {"mount", 3, do_mount},
    {"unmount", 1, do_unmount},
    {"read-only", 1, do_read_only},
    {"layer", 6, mount_layer},
    {"make-disk", 5, make_disk},
    {"reach-disk", 3, reach_disk},
    {"abandon-disk", 3, abandon_disk},
    {"overlay", 3, mount_overlay},
    {"measure-disk", 2, measure_disk},
    {"count-ooms", 1, do_count_ooms},
    {"own-cores", 0, do_own_cores},
    {"reclaim", 5, reclaim_memory},
    {"prefetch", 2, prefetch_memory},
    {"pack", 14, pack_layer},
    {"count-snapshots", 1, count_snapshots},
    {"copy-attributes", 2, copy_attributes},
    {"exec", 1, do_exec},
    {NULL, 0, NULL},
};

void perform(char **words) {
  while (*words) {
    current = *words++;
    const struct instruction *found = INSTRUCTIONS;
    while (found->name && strcmp(found->name, current) != 0) found++;
    errno = EINVAL;
    if (!found->name) must(-1, "is no instruction");
    for (int index = 0; index < found->arg_count; index++) {
      if (!words[index]) must(-1, "lacks an argument");
    }
    found->run(words);
    words += found->arg_count;
  }
  current = "launcher";
}
