/* A sandbox's own file system: a sparse file on a loop device, which the kernel frees with its last mount. */
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/loop.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/fsuid.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

enum { ATTACH_TRIES = 1000, BLOCK_BYTES = 4096, SHUTDOWN_WITHOUT_FLUSH = 2 };
#define EXT4_SHUTDOWN _IOR('X', 125, uint32_t)

/* discard: freed blocks go back to the host. noinit_itable: a hole reads as zeros already. */
static const char OPTIONS[] = "discard,noinit_itable,nobarrier,errors=continue";

static void format(const char *path, const char *inodes) {
  pid_t pid = must(fork(), "fork");
  if (pid == 0) {
    /* The host's settings must not change what a sandbox gets. Nothing survives a reboot, so no journal. */
    setenv("MKE2FS_CONFIG", "/dev/null", 1);
    must(execlp("mke2fs", "mke2fs", "-qF", "-b4096", "-I256", "-m0", "-N", inodes, "-O",
                "none,extent,huge_file,flex_bg,uninit_bg,dir_nlink,extra_isize,sparse_super2,filetype,"
                "dir_index,large_dir,large_file,ext_attr,64bit",
                "-E", "lazy_itable_init=1,nodiscard,num_backup_sb=0", path, NULL),
         "mke2fs");
  }
  int status;
  must(waitpid(pid, &status, 0), "mke2fs");
  if (status != 0) _exit(1);
}

/* Direct I/O keeps the host from caching each page a second time. The kernel does without where it must. */
static int attach(int file, char *device, size_t device_size) {
  int control = must(open("/dev/loop-control", O_RDWR), "/dev/loop-control");
  struct loop_config config = {.fd = file, .block_size = BLOCK_BYTES};
  config.info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
  for (int tries = 1;; tries++) {
    snprintf(device, device_size, "/dev/loop%ld", must(ioctl(control, LOOP_CTL_GET_FREE), "free loop"));
    int loop = must(open(device, O_RDWR), device);
    if (ioctl(loop, LOOP_CONFIGURE, &config) == 0) {
      close(control);
      return loop;
    }
    /* Another process may take a free device first. */
    if (errno != EBUSY || tries == ATTACH_TRIES) must(-1, device);
    close(loop);
    usleep(1000);
  }
}

/* Leaves no descriptor open: those of a launch are known by their numbers. */
void make_disk(char **args) {
  const char *path = args[0], *link = args[1], *target = args[2];
  int file = must(open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600), path);
  must(ftruncate(file, atoll(args[3])), path);
  format(path, args[4]);
  char device[64];
  int loop = attach(file, device, sizeof device);
  must(symlink(device, link), link);
  must(mount(device, target, "ext4", MS_NODEV, OPTIONS), device);
  close(loop);
  close(file);
}

/* Mounting a device again gives the same live file system. -1 if the device no longer holds the file. */
static int mount_again(const char *path, const char *device, const char *target) {
  struct stat file;
  struct loop_info64 info;
  /* Holding it open keeps it attached. */
  int loop = open(device, O_RDONLY);
  if (loop < 0) return -1;
  int result = -1;
  if (stat(path, &file) == 0 && ioctl(loop, LOOP_GET_STATUS64, &info) == 0) {
    errno = ESTALE;
    if (info.lo_inode == file.st_ino && info.lo_device == file.st_dev) {
      result = mount(device, target, "ext4", MS_NODEV, OPTIONS);
    }
  }
  close(loop);
  return result;
}

void reach_disk(char **args) { must(mount_again(args[0], args[1], args[2]), args[0]); }

void abandon_disk(char **args) {
  if (mount_again(args[0], args[1], args[2]) < 0) return;
  int root = must(open(args[2], O_RDONLY), args[2]);
  must(ioctl(root, EXT4_SHUTDOWN, &(uint32_t){SHUTDOWN_WITHOUT_FLUSH}), args[2]);
  close(root);
}

/*
 * An overlay writes with the credentials of whoever mounted it, less CAP_SYS_RESOURCE. Mounted under another
 * user id, it cannot take the blocks that ext4 reserves for root, which stay for the journal.
 */
void mount_overlay(char **args) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct capabilities[_LINUX_CAPABILITY_U32S_3];
  must(syscall(SYS_capget, &header, capabilities), "capget");
  uid_t user = setfsuid(atol(args[2]));
  gid_t group = setfsgid(atol(args[2]));
  /* The change of user has dropped the capabilities over files. */
  must(syscall(SYS_capset, &header, capabilities), "capset");
  must(mount("overlay", args[0], "overlay", 0, args[1]), args[0]);
  setfsuid(user);
  setfsgid(group);
}
