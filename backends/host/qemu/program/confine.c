/* Gives QEMU a read-only root with the system's programs and the files that it was granted, and nothing else. */
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "keeper.h"

#define ROOT "jail"

static const char *const SYSTEM[] = {"/usr", "/lib", "/lib64", "/bin", "/etc/ld.so.cache", NULL};
static const char *const FOLDERS[] = {ROOT "/etc", ROOT "/dev", ROOT "/vm", ROOT "/base", NULL};

/* A device gets a node of its own. A file that may be written becomes the user's. */
static void grant(const char *path, const char *inside, bool writable, unsigned user) {
  char target[PATH_MAX];
  snprintf(target, sizeof target, ROOT "%s", inside);
  struct stat about;
  must(stat(path, &about), path);
  if (S_ISBLK(about.st_mode) || S_ISCHR(about.st_mode)) {
    must(mknod(target, (about.st_mode & S_IFMT) | (writable ? 0600 : 0400), about.st_rdev), target);
    must(chown(target, user, user), target);
    return;
  }
  must(S_ISDIR(about.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG | 0444, 0), target);
  if (writable) must(chown(path, user, user), path);
  must(mount(path, target, NULL, MS_BIND, NULL), path);
  int flags = MS_REMOUNT | MS_BIND | MS_NOSUID | MS_NODEV | (writable ? MS_NOEXEC : MS_RDONLY);
  must(mount(NULL, target, NULL, flags, NULL), path);
}

static void grant_system(const char *path) {
  char link[PATH_MAX] = "", target[PATH_MAX];
  snprintf(target, sizeof target, ROOT "%s", path);
  if (readlink(path, link, sizeof link - 1) > 0) must(symlink(link, target), target);
  else if (errno != ENOENT) grant(path, path, false, 0);
}

static void write_file(const char *path, const char *text) {
  int file = must(open(path, O_WRONLY), path);
  must(write(file, text, strlen(text)), path);
  close(file);
}

static void limit(int resource, rlim_t value) {
  must(setrlimit(resource, &(struct rlimit){value, value}), "limit");
}

static void make_root(unsigned user) {
  must(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "/");
  if (mkdir(ROOT, 0700) < 0 && errno != EEXIST) must(-1, ROOT);
  must(mount("tmpfs", ROOT, "tmpfs", MS_NOSUID, "mode=0755,size=64k"), ROOT);
  for (const char *const *folder = FOLDERS; *folder; folder++) must(mkdir(*folder, 0755), *folder);
  for (const char *const *path = SYSTEM; *path; path++) grant_system(*path);
  grant("/dev/null", "/dev/null", true, user);
  grant("/dev/urandom", "/dev/urandom", false, user);
}

static void enter_root(void) {
  must(chdir(ROOT), ROOT);
  must(syscall(SYS_pivot_root, ".", "."), "pivot_root");
  must(umount2(".", MNT_DETACH), "the old root");
  must(mount(NULL, "/", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL), "/");
}

static void become(unsigned user) {
  limit(RLIMIT_CORE, 1);
  for (int capability = 0; prctl(PR_CAPBSET_DROP, capability) == 0; capability++) continue;
  must(setgroups(0, NULL), "groups");
  must(setresgid(user, user, user), "group");
  must(setresuid(user, user, user), "user");
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "the keeper's end");
  /* One touched byte would otherwise cost 2 MiB. */
  must(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), "huge pages");
}

void confine(char **words, unsigned user) {
  umask(0);
  make_root(user);
  /* When the whole machine runs out of memory, the kernel is to pick a sandbox, not the daemon. */
  write_file("/proc/self/oom_score_adj", "1000");
  for (; words[0] && words[1] && strcmp(*words, "--") != 0; words += 2) {
    if (!strcmp(*words, "join")) write_file(words[1], "0");
    else if (!strcmp(*words, "file-bytes")) limit(RLIMIT_FSIZE, strtoull(words[1], NULL, 10));
    else if (words[2]) grant(words[1], words[2], !strcmp(*words, "write"), user), words++;
  }
  errno = EINVAL;
  if (!words[0] || !words[1]) must(-1, "no program");
  enter_root();
  become(user);
  /* Threads would each get an arena of their own. */
  char *environment[] = {"LD_PRELOAD=/vm/preload.so", "MALLOC_ARENA_MAX=1", NULL};
  bool has_preload = access("/vm/preload.so", F_OK) == 0;
  must(execve(words[1], words + 1, environment + !has_preload), words[1]);
  _exit(1);
}
