// boot QUOTA_US MEMORY_MB PROCESSES SHARED_KIB SNAPSHOTS LAYER...
//
// Layers come bottom to top, and the topmost SNAPSHOTS of them are snapshots. "pN" is persistent memory N, and "sN"
// is SCSI target N; a path is a device. They are mounted at /l/0 and up, the writable disk at /disk, and the overlay at /root.
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "init.h"

// A full VM adds one to an image's.
enum { LAYERS_MAX = 129, PERIOD_US = 100000 };

#define DISK_OPTIONS "discard,noinit_itable,nobarrier,no_prefetch_block_bitmaps,errors=continue"
#define OVERLAY_OPTIONS "upperdir=/disk/upper,workdir=/disk/work,xino=on,redirect_dir=on,index=off,metacopy=off"

// The kernel names a disk, and makes it ready, some time after the scan.
static void find_disk(const char *target, char *device, size_t size) {
  char pattern[64];
  snprintf(pattern, sizeof pattern, "/sys/bus/scsi/devices/0:0:%s:0/block/*", target);
  for (int file = -1;; usleep(2000)) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0) continue;
    snprintf(device, size, "/dev%s", strrchr(found.gl_pathv[0], '/'));
    globfree(&found);
    if ((file = open(device, O_RDONLY)) < 0) continue;
    close(file);
    return;
  }
}

static void mount_layer(const char *layer, int index) {
  char device[32], folder[16];
  snprintf(folder, sizeof folder, "/l/%d", index);
  make_folder(folder);
  if (*layer == 'p') snprintf(device, sizeof device, "/dev/pmem%s", layer + 1);
  else if (*layer == '/') snprintf(device, sizeof device, "%s", layer);
  else find_disk(layer + 1, device, sizeof device);
  must(mount(device, folder, "erofs", MS_RDONLY, *layer == 'p' ? "dax=always" : NULL), folder);
}

// A child's root folder is as its parent's was.
static void inherit_root(int index) {
  static char names[1 << 16], value[1 << 16];
  char from[16];
  snprintf(from, sizeof from, "/l/%d", index);
  struct stat about;
  must(stat(from, &about), from);
  must(chown("/disk/upper", about.st_uid, about.st_gid), "chown");
  must(chmod("/disk/upper", about.st_mode), "chmod");
  long size = must(listxattr(from, names, sizeof names), from);
  for (char *name = names; name < names + size; name += strlen(name) + 1) {
    if (strncmp(name, "trusted.", strlen("trusted.")) == 0) continue;
    must(setxattr("/disk/upper", name, value, must(getxattr(from, name, value, sizeof value), name), 0), name);
  }
  must(utimensat(AT_FDCWD, "/disk/upper", (struct timespec[]){about.st_mtim, about.st_mtim}, 0), "utimensat");
}

// Snapshots go above the skeleton, which would otherwise hide a changed /etc/hosts.
static void mount_overlay(int count, int snapshots) {
  char options[4096], *end = stpcpy(options, OVERLAY_OPTIONS ",lowerdir=");
  for (int index = count; index >= 0; index--) {
    if (index < count) end += sprintf(end, "/l/%d:", index);
    if (index == count - snapshots) end = stpcpy(end, "/skeleton:");
  }
  end[-1] = '\0';
  mount_new("overlay", "/root", MS_NODEV, options);
}

static void set_limits(char **words) {
  char options[64];
  write_file(WORKLOAD "/cpu.max", "%s %d", words[0], PERIOD_US);
  write_file(WORKLOAD "/memory.max", "%sM", words[1]);
  write_file(WORKLOAD "/pids.max", "%s", words[2]);
  snprintf(options, sizeof options, "size=%sk,nr_inodes=%lld", words[3], atoll(words[3]) / 4);
  must(mount(NULL, "/shm", NULL, MS_REMOUNT | MS_NOSUID | MS_NODEV, options), "/dev/shm");
}

void boot(char **words) {
  int count = -5;
  for (char **word = words; *word; word++) count++;
  errno = EINVAL;
  if (count < 0 || count > LAYERS_MAX) must(-1, "boot");
  int snapshots = atoi(words[4]);
  char **layers = words + 5;
  set_limits(words);
  for (char **layer = layers; *layer; layer++) {
    if (**layer == 's') write_file("/sys/class/scsi_host/host0/scan", "0 %s 0", *layer + 1);
  }
  make_folder("/disk");
  must(mount("/dev/vda", "/disk", "ext4", 0, DISK_OPTIONS), "/disk");
  make_folder("/disk/upper");
  make_folder("/disk/work");
  make_folder("/l");
  for (int index = 0; index < count; index++) mount_layer(layers[index], index);
  if (snapshots > 0) inherit_root(count - 1);
  mount_overlay(count, snapshots);
  replace_guest_root(guest_pid, "/root");
}
