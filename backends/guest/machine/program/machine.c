// All of this is done once, in the template.
#include <fcntl.h>
#include <glob.h>
#include <net/if.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"

static const char *const SETTINGS[][2] = {
    // A large allocation must meet the sandbox's own limit, as on a large host, and not the machine's size.
    {"/proc/sys/vm/overcommit_memory", "1"},
    {"/proc/sys/vm/oom_dump_tasks", "0"},
    // Work in the background would touch pages that are shared with the template.
    {"/proc/sys/vm/compaction_proactiveness", "0"},
    {"/proc/sys/vm/stat_interval", "10"},
    {"/proc/sys/kernel/pid_max", "4194304"},
    {"/proc/sys/kernel/threads-max", "4194304"},
    // With one of these, a user namespace could mount the workload's cgroup and lift its limits.
    {"/proc/sys/user/max_cgroup_namespaces", "0"},
    {"/proc/sys/kernel/hostname", "sandbox"},
    // Free memory goes back to the host in pieces of 128 KiB and more.
    {"/sys/module/page_reporting/parameters/page_reporting_order", "5"},
    {"/sys/fs/cgroup/cgroup.subtree_control", "+cpu +memory +pids"},
    {NULL, NULL},
};

// Their names begin with their place in the order.
static void load_modules(void) {
  glob_t found;
  if (glob("/modules/*", 0, NULL, &found) != 0) must(-1, "/modules");
  for (char **path = found.gl_pathv; *path; path++) {
    int file = must(open(*path, O_RDONLY), *path);
    must(syscall(SYS_finit_module, file, "", 0), *path);
    close(file);
    unlink(*path);
  }
  globfree(&found);
}

static size_t count_of(const char *pattern) {
  glob_t found = {0};
  size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
  globfree(&found);
  return count;
}

// The kernel sets these up in the background. What it has not done by the snapshot, every sandbox would do again.
static void await_persistent_memory(void) {
  size_t count = count_of("/sys/bus/virtio/drivers/virtio_pmem/virtio*");
  while (count_of("/sys/bus/nd/drivers/nd_pmem/namespace*/block/*/dev") < count) usleep(50000);
  while (count_of("/dev/pmem*") < count) usleep(10000);
}

static void raise_loopback(void) {
  int any = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  struct ifreq request = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
  must(ioctl(any, SIOCSIFFLAGS, &request), "lo");
  close(any);
}

void set_up_machine(void) {
  // The first process shares its root with the threads of the kernel, and so could enter no other namespace.
  must(unshare(CLONE_FS), "unshare");
  umask(0);
  mount_new("devtmpfs", "/dev", 0, NULL);
  mount_new("proc", "/proc", 0, NULL);
  mount_new("sysfs", "/sys", 0, NULL);
  mount_new("cgroup2", "/sys/fs/cgroup", 0, NULL);
  make_folder("/run");
  load_modules();
  for (int index = 0; SETTINGS[index][0]; index++) write_file(SETTINGS[index][0], "%s", SETTINGS[index][1]);
  raise_loopback();
  await_persistent_memory();

  // The top read-only layer of every sandbox: mount points, and the files that name the host.
  mount_new("tmpfs", "/skeleton", 0, "mode=0755");
  make_folder("/skeleton/dev");
  make_folder("/skeleton/proc");
  make_folder("/skeleton/sys");
  make_folder("/skeleton/etc");
  write_file("/skeleton/etc/hostname", "sandbox\n");
  write_file("/skeleton/etc/resolv.conf", "nameserver 198.19.0.1\n");
  write_file("/skeleton/etc/hosts",
             "127.0.0.1\tlocalhost\n127.0.1.1\tsandbox\n::1\tlocalhost ip6-localhost ip6-loopback\n");
}
