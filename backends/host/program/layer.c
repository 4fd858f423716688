/* Mounts an EROFS file read-only with its owners shifted, which Debian 12's mount(8) cannot do. */
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/loop.h>
#include <linux/mount.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launcher.h"

enum { ATTACH_TRIES = 1000, BLOCK_BYTES = 4096, READ_AHEAD_SECTORS = 256 };

/* The open loop device, if it still carries `tag`. Holding it open keeps it attached. */
static int reopen(const char *device, const char *tag) {
  struct loop_info64 info;
  int loop = open(device, O_RDONLY);
  if (loop < 0) return -1;
  if (ioctl(loop, LOOP_GET_STATUS64, &info) == 0 &&
      strncmp((char *)info.lo_file_name, tag, LO_NAME_SIZE - 1) == 0) {
    return loop;
  }
  close(loop);
  return -1;
}

/*
 * The kernel detaches the device when its last mount has gone, so no crash can leak it.
 *
 * With direct I/O only the layer's files are cached, not its image as well. Nor does a read then need memory from
 * the sandbox that asked for it, which could make it fail by using that memory up.
 */
static int attach(const char *path, const char *tag, char *device, size_t device_size) {
  int control = must(open("/dev/loop-control", O_RDWR), "/dev/loop-control");
  struct loop_config config = {.fd = must(open(path, O_RDONLY), path), .block_size = BLOCK_BYTES};
  config.info.lo_flags = LO_FLAGS_READ_ONLY | LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO;
  snprintf((char *)config.info.lo_file_name, LO_NAME_SIZE, "%s", tag);
  for (int tries = 1;; tries++) {
    snprintf(device, device_size, "/dev/loop%ld", must(ioctl(control, LOOP_CTL_GET_FREE), "free loop"));
    int loop = must(open(device, O_RDONLY), device);
    if (ioctl(loop, LOOP_CONFIGURE, &config) == 0) {
      /* The default differs between kernels, and a device keeps what its last user set. */
      must(ioctl(loop, BLKRASET, READ_AHEAD_SECTORS), device);
      return loop;
    }
    /* Another process may take a free device first. */
    if (errno != EBUSY || tries == ATTACH_TRIES) must(-1, device);
    close(loop);
    usleep(1000);
  }
}

/* A user namespace can only be made by a process, but outlives it while it is open. */
static int shifting_namespace(const char *first_id, const char *id_count) {
  int ends[2];
  must(pipe(ends), "pipe");
  pid_t pid = must(syscall(SYS_clone, CLONE_NEWUSER | SIGCHLD, 0, 0, 0, 0), "user namespace");
  if (pid == 0) {
    char ignored;
    close(ends[1]);
    _exit(read(ends[0], &ignored, 1) < 0);
  }
  char path[64], map[64];
  snprintf(map, sizeof map, "0 %s %s\n", first_id, id_count);
  snprintf(path, sizeof path, "/proc/%d/uid_map", pid);
  write_text(path, 0, map);
  snprintf(path, sizeof path, "/proc/%d/gid_map", pid);
  write_text(path, 0, map);
  snprintf(path, sizeof path, "/proc/%d/ns/user", pid);
  int namespace = must(open(path, O_RDONLY), path);
  close(ends[1]);
  waitpid(pid, NULL, 0);
  return namespace;
}

/* Prints the loop device. The mount appears in one step, so a failure leaves nothing. */
void mount_layer(char **args) {
  const char *path = args[0], *target = args[1], *tag = args[2];
  char device[64];
  snprintf(device, sizeof device, "%s", args[3]);
  if (reopen(device, tag) < 0) attach(path, tag, device, sizeof device);

  int context = must(syscall(SYS_fsopen, "erofs", 0), "EROFS");
  must(syscall(SYS_fsconfig, context, FSCONFIG_SET_STRING, "source", device, 0), device);
  must(syscall(SYS_fsconfig, context, FSCONFIG_SET_FLAG, "ro", NULL, 0), device);
  must(syscall(SYS_fsconfig, context, FSCONFIG_CMD_CREATE, NULL, NULL, 0), path);
  int tree = must(syscall(SYS_fsmount, context, 0, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NODEV), path);

  struct mount_attr shift = {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = shifting_namespace(args[4], args[5])};
  must(syscall(SYS_mount_setattr, tree, "", AT_EMPTY_PATH, &shift, sizeof shift), "idmapped mount");
  must(syscall(SYS_move_mount, tree, "", AT_FDCWD, target, MOVE_MOUNT_F_EMPTY_PATH), target);
  dprintf(STDOUT_FILENO, "%s", device);
}
