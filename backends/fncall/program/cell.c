// Builds the cell: a read-only root, its namespaces, and its PID 1.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <net/if.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "warden.h"

#define CPU_FOLDER "/sys/devices/system/cpu"
enum { OPEN_FILES_MAX = 65536, START_MS_MAX = 300000 };

// As in a container.
static const int CAPABILITIES[] = {CAP_AUDIT_WRITE, CAP_CHOWN,  CAP_DAC_OVERRIDE,     CAP_FOWNER,
                                   CAP_FSETID,      CAP_KILL,   CAP_NET_BIND_SERVICE, CAP_SETFCAP,
                                   CAP_SETGID,      CAP_SETUID, CAP_SETPCAP,          CAP_SYS_CHROOT};
static off_t no_queues_size;

static void view(const char *source, const char *target) {
  must(mount(source, target, NULL, MS_BIND, NULL), target);
  must(mount(NULL, target, NULL, MS_BIND | MS_REMOUNT | MS_RDONLY | MS_NOSUID, NULL), target);
}

static void make_folder(const char *path, mode_t mode, uid_t owner) {
  must(mkdir(path, mode), path);
  must(chown(path, owner, owner), path);
}

static void make_desk(void) {
  make_folder("desk", 0755, 0);
  make_folder("desk/root", 0755, 0);
  make_folder("desk/empty", 0555, 0);
  make_folder("desk/private", 0700, 0);
  const char *const PRIVATE[] = {"0", "1", "proc", "queues", NULL};
  int private = must(open("desk/private", O_PATH), "private");
  for (const char *const *name = PRIVATE; *name; name++) must(mkdirat(private, *name, 0700), *name);
  close(private);
  must(mkfifo("desk/stdout", 0666), "stdout");
  must(mkfifo("desk/stderr", 0666), "stderr");
  if (!cell.hook) return;
  make_folder("desk/hook", 0755, 0);
  int fd = must(open("desk/hook/sitecustomize.py", O_WRONLY | O_CREAT, 0444), "hook");
  write_fully(fd, cell.hook, strlen(cell.hook));
  close(fd);
}

// Afterwards nothing of the host's tree is left in this mount namespace, for the warden either.
static void enter_root(void) {
  must(chdir(cell.stage), cell.stage);
  must(mount("tmpfs", "bundle", "tmpfs", MS_NOSUID | MS_NODEV, "mode=0755"), "bundle");
  must(chdir("bundle"), "bundle");
  make_desk();
  make_folder("root", 0755, 0);
  make_folder("top", 0755, cell.first_id);
  make_folder("top" WORK_FOLDER, 0755, cell.first_id);
  make_folder("top/tmp", 01777, cell.first_id);
  char *options;
  must(asprintf(&options, "lowerdir=top:%s,xino=on,redirect_dir=on,index=off,metacopy=off", cell.lower), "lower");
  must(mount("overlay", "root", "overlay", MS_RDONLY | MS_NODEV, options), "overlay");
  view("../dev", "root/dev");
  must(mount("devpts", "root/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "newinstance,ptmxmode=0666,mode=0620,max=256"),
       "devpts");
  must(mount("desk", "root" DESK, NULL, MS_BIND, NULL), "desk");
  view("../sys", "root/sys");
  if (access(CPU_FOLDER, F_OK) == 0) view(CPU_FOLDER, "root" CPU_FOLDER);
  must(chdir("root"), "root");
  must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
  must(umount2(".", MNT_DETACH), "the host's root");
  must(chdir("/"), "/");
}

static void make_namespaces(void) {
  must(unshare(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWPID), "unshare");
  must(sethostname("sandbox", strlen("sandbox")), "host name");
  int probe = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  must(ioctl(probe, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "lo", .ifr_flags = IFF_UP}), "loopback");
  close(probe);
  write_at(cell.host_proc, "sys/net/ipv4/ip_unprivileged_port_start", "0");
  // A port that one program has used is free for the next.
  write_at(cell.host_proc, "sys/net/ipv4/tcp_max_tw_buckets", "0");
  write_at(cell.host_proc, "sys/net/ipv4/tcp_no_metrics_save", "1");
  cell.queues = -1;
  if (mount("mqueue", DESK "/private/queues", "mqueue", 0, NULL) < 0 && errno == ENODEV) return;
  cell.queues = must(open(DESK "/private/queues", O_PATH), "queues");
  struct stat about;
  must(fstat(cell.queues, &about), "queues");
  no_queues_size = about.st_size;
}

// These outlive their processes, so a cell that has any is not used again.
bool has_shared_objects(void) {
  struct shm_info memory = {0};
  struct seminfo semaphores = {0};
  struct msginfo messages = {0};
  struct stat queues;
  shmctl(0, SHM_INFO, (struct shmid_ds *)&memory);
  semctl(0, 0, SEM_INFO, &semaphores);
  msgctl(0, MSG_INFO, (struct msqid_ds *)&messages);
  if (memory.used_ids > 0 || semaphores.semusz > 0 || messages.msgpool > 0) return true;
  return cell.queues >= 0 && fstat(cell.queues, &queues) == 0 && queues.st_size != no_queues_size;
}

// Only a process of the cell can mount its /proc. The warden gets a view that has no masks.
static void mount_proc(void) {
  must(mount("proc", "/proc", "proc", MS_NOSUID | MS_NODEV | MS_NOEXEC, NULL), "proc");
  must(mount("/proc", DESK "/private/proc", NULL, MS_BIND, NULL), "proc");
  view("/proc/sys", "/proc/sys");
  for (char **mask = cell.masks; *mask; mask++) {
    struct stat about;
    if (stat(*mask, &about) == 0) view(S_ISDIR(about.st_mode) ? DESK "/empty" : "/dev/null", *mask);
  }
  // Later programs would inherit what one wrote there.
  view(DESK "/empty", "/proc/1");
}

static void keep_capabilities(void) {
  uint32_t kept = 0;
  for (size_t index = 0; index < sizeof CAPABILITIES / sizeof *CAPABILITIES; index++) kept |= 1u << CAPABILITIES[index];
  for (int number = 0; prctl(PR_CAPBSET_READ, number) >= 0; number++) {
    if (number >= 32 || !(kept >> number & 1)) must(prctl(PR_CAPBSET_DROP, number), "bounding set");
  }
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {{.effective = kept, .permitted = kept}};
  must(syscall(SYS_capset, &header, sets), "capset");
}

static void confine(int orders, int reports) {
  mount_proc();
  write_at(cell.host_proc, "self/oom_score_adj", "1000");
  for (int index = 0; index < cell.join_count; index++) must(write(cell.joins[index], "0", 1), "cgroup");
  struct rlimit files, core;
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max = LEAST(files.rlim_max, OPEN_FILES_MAX);
  must(setrlimit(RLIMIT_NOFILE, &files), "open files");
  // Exactly 1 also keeps the kernel from piping a dump to the host's crash handler.
  getrlimit(RLIMIT_CORE, &core);
  core.rlim_cur = core.rlim_max = LEAST(core.rlim_max, 1);
  must(setrlimit(RLIMIT_CORE, &core), "core dumps");

  // This group has no number in the cell. No program can take it, so none can trace the forker or change its limits.
  gid_t unmapped = cell.first_id - 1;
  must(setgroups(0, NULL), "groups");
  must(setresgid(unmapped, unmapped, unmapped), "group");
  must(unshare(CLONE_NEWCGROUP), "cgroup namespace");
  must(unshare(CLONE_NEWUSER), "user namespace");
  write_fully(reports, "", 1);
  if (read(orders, &(char){0}, 1) != 1) _exit(1);
  must(setresuid(0, 0, 0), "user");
  struct sock_fprog filter = {cell.filter.size / sizeof(struct sock_filter), (struct sock_filter *)cell.filter.data};
  must(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter), "seccomp");
  keep_capabilities();
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "death signal");
}

static _Noreturn void start_forker(int orders, int reports, int complaints) {
  must(dup2(must(open("/dev/null", O_RDONLY), "/dev/null"), STDIN_FILENO), "dup2");
  must(dup2(complaints, STDOUT_FILENO), "dup2");
  must(dup2(complaints, STDERR_FILENO), "dup2");
  confine(orders, reports);
  must(dup2(orders, ORDER_FD), "dup2");
  must(dup2(reports, REPORT_FD), "dup2");
  must(syscall(SYS_close_range, REPORT_FD + 1, ~0U, 0), "close_range");
  become_forker();
}

// "unfit" tells the daemon that the image is at fault.
static _Noreturn void give_up(bool is_ours) {
  char text[1500];
  kill(cell.forker, SIGKILL);
  waitpid(cell.forker, NULL, 0);
  long size = read(cell.complaints, text, sizeof text);
  dprintf(STDERR_FILENO, "%s%.*s\n", is_ours ? "" : "unfit: ", (int)MOST(size, 0), text);
  exit(1);
}

void open_cell(void) {
  cell.host_proc = must(open("/proc", O_PATH), "/proc");
  write_at(cell.host_proc, "self/oom_score_adj", "0");
  enter_root();
  if (!find_account(cell.user, &cell.account) || MOST(cell.account.uid, cell.account.gid) >= cell.id_count) {
    dprintf(STDERR_FILENO, "unfit: it has no user %s\n", cell.user);
    exit(1);
  }
  make_namespaces();
  int orders[2], reports[2], complaints[2];
  must(pipe(orders), "pipe");
  must(pipe(reports), "pipe");
  must(pipe2(complaints, O_NONBLOCK), "pipe");
  cell.forker = must(fork(), "fork");
  if (cell.forker == 0) {
    close(orders[1]);
    start_forker(orders[0], reports[1], complaints[1]);
  }
  close(orders[0]);
  close(reports[1]);
  close(complaints[1]);
  cell.orders = orders[1];
  cell.reports = reports[0];
  cell.complaints = complaints[0];

  if (read(cell.reports, &(char){0}, 1) != 1) give_up(true);
  char path[64], map[64];
  snprintf(map, sizeof map, "0 %u %u\n", cell.first_id, cell.id_count);
  snprintf(path, sizeof path, "%d/uid_map", cell.forker);
  write_at(cell.host_proc, path, map);
  snprintf(path, sizeof path, "%d/gid_map", cell.forker);
  write_at(cell.host_proc, path, map);
  write_fully(cell.orders, "", 1);
  cell.proc = must(open(DESK "/private/proc", O_RDONLY | O_DIRECTORY), "proc");

  Report report = {FAILED, 0};
  if (poll(&(struct pollfd){cell.reports, POLLIN, 0}, 1, START_MS_MAX) <= 0) give_up(true);
  if (read(cell.reports, &report, sizeof report) == sizeof report && report.kind == READY) return;
  // An interpreter that is absent, or ends by itself, will do so again. One that was killed may not.
  siginfo_t end = {0};
  if (report.kind != MISSING) waitid(P_PID, cell.forker, &end, WEXITED | WNOWAIT);
  give_up(report.kind != MISSING && !(cell.hook && end.si_code == CLD_EXITED && end.si_status != 1));
}
