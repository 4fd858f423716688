// The files that one run sees: a new overlay on the cell's root, whose writable layer is in memory.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "warden.h"

static const char *const PLACES[] = {DESK "/private/0", DESK "/private/1"};
// While a tree is kept, it is in the first place, and lies under each run's own.
static bool has_kept;
static int root = -1;

static void graft(const char *source, const char *target, unsigned long flags) {
  must(mount(source, target, NULL, MS_BIND | flags, NULL), target);
}

static int give_to_user(int folder, const char *name) {
  return fchownat(folder, name, cell.first_id + cell.account.uid, cell.first_id + cell.account.gid,
                  AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW);
}

void mount_tree(uint64_t size_bytes) {
  char options[256];
  snprintf(options, sizeof options, "mode=0700,size=%lu,nr_inodes=%lu", size_bytes, 8192 + size_bytes / 4096);
  must(mount("tmpfs", PLACES[has_kept], "tmpfs", MS_NODEV, options), "tmpfs");
  must(chdir(PLACES[has_kept]), "tmpfs");
  must(mkdir("work", 0700), "work");
  must(mkdir("shm", 01777), "shm");
  must(mkdir("upper", 0755), "upper");
  must(chown("upper", cell.first_id, cell.first_id), "upper");
  if (!has_kept) {
    must(mkdir("upper" WORK_FOLDER, 0755), WORK_FOLDER);
    must(give_to_user(AT_FDCWD, "upper" WORK_FOLDER), WORK_FOLDER);
  }
  snprintf(options, sizeof options, "lowerdir=%s/,upperdir=upper,workdir=work,%s", has_kept ? "../0/upper:" : "",
           "volatile,xino=off,redirect_dir=on,index=off,metacopy=off");
  must(mount("overlay", RUN_ROOT, "overlay", MS_NODEV, options), "overlay");
  root = must(open(RUN_ROOT, O_PATH), RUN_ROOT);
  graft("/proc", RUN_ROOT "/proc", MS_REC);
  graft("/sys", RUN_ROOT "/sys", MS_REC);
  graft("/dev", RUN_ROOT "/dev", 0);
  graft("/dev/pts", RUN_ROOT "/dev/pts", 0);
  graft("shm", RUN_ROOT "/dev/shm", 0);
  must(chdir("/"), "/");
}

// Links are the image's or the program's, so none may lead out of the overlay.
static int open_inside(const char *path, int flags, mode_t mode) {
  struct open_how how = {flags, mode, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_XDEV};
  // EAGAIN says that something was mounted or renamed on the host meanwhile.
  for (;;) {
    int fd = syscall(SYS_openat2, root, path, &how, sizeof how);
    if (fd >= 0 || errno != EAGAIN) return fd;
  }
}

static bool make_parents(const char *path) {
  char prefix[PATH_MAX];
  snprintf(prefix, sizeof prefix, "%s", path);
  int parent = open_inside("/", O_PATH, 0);
  for (char *name = prefix + 1, *end; parent >= 0 && (end = strchr(name, '/')); name = end + 1) {
    *end = '\0';
    if (mkdirat(parent, name, 0755) == 0) give_to_user(parent, name);
    close(parent);
    parent = open_inside(prefix, O_PATH | O_DIRECTORY, 0);
    *end = '/';
  }
  return parent >= 0 && close(parent) == 0;
}

// The path is absolute. A script with "#!", or a compiled program, can be executed.
bool put_file(const char *path, Bytes content) {
  bool is_program = content.size >= 4 && (!memcmp(content.data, "#!", 2) || !memcmp(content.data, "\177ELF", 4));
  int flags = O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK, mode = is_program ? 0755 : 0644;
  int fd = open_inside(path, flags, mode);
  if (fd < 0 && errno == ENOENT && make_parents(path)) fd = open_inside(path, flags, mode);
  if (fd < 0) return false;
  must(give_to_user(fd, ""), path);
  write_fully(fd, content.data, content.size);
  close(fd);
  return true;
}

// -1 unless it is a regular file. No program is running, so it cannot change between the two looks.
int open_result(const char *path) {
  int fd = open_inside(path, O_PATH, 0);
  if (fd < 0 && (errno == ENOMEM || errno == EIO || errno == EMFILE || errno == ENFILE)) must(-1, path);
  if (fd < 0) return -1;
  struct stat about;
  must(fstat(fd, &about), path);
  close(fd);
  return S_ISREG(about.st_mode) ? must(open_inside(path, O_RDONLY, 0), path) : -1;
}

void unmount_tree(bool keep) {
  close(root);
  must(umount2(RUN_ROOT, MNT_DETACH), RUN_ROOT);
  if (keep) has_kept = true;
  else must(umount2(PLACES[has_kept], MNT_DETACH), "tmpfs");
}

void forget_kept_tree(void) {
  if (has_kept) must(umount2(PLACES[0], MNT_DETACH), "tmpfs");
  has_kept = false;
}
