#include "launch.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "account.h"
#include "file_calls.h"

#define DESCRIPTORS_RESERVED 32

// The limit that the backend chose, which workloads get. The guest takes all that it may.
static struct rlimit open_files;

void launch_prepare(void) {
  getrlimit(RLIMIT_NOFILE, &open_files);
  setrlimit(RLIMIT_NOFILE, &(struct rlimit){open_files.rlim_max, open_files.rlim_max});
  descriptors.ceiling = MIN(open_files.rlim_max, INT_MAX) - DESCRIPTORS_RESERVED;
}

void shut_all(int fds[4]) {
  int error = errno;
  for (int index = 0; index < 4; index++) shut(&fds[index]);
  errno = error;
}

void child_fail(Stage stage) {
  write_all(REPORT_FD, &(Failure){stage, errno}, sizeof(Failure));
  _exit(125);
}

Failure read_report(int *report) {
  Failure failure;
  if (read(*report, &failure, sizeof failure) != sizeof failure) failure = (Failure){NO_FAILURE, 0};
  shut(report);
  return failure;
}

static void close_from(int first) {
  if (syscall(SYS_close_range, first, ~0u, 0) == 0) return;
  for (int fd = first; fd < descriptors.ceiling + DESCRIPTORS_RESERVED; fd++) close(fd);
}

// When the whole machine runs out of memory, the kernel is to pick a workload: not a guest, and not the daemon.
static void volunteer_for_oom(void) {
  int fd = openat(descriptors.proc, "self/oom_score_adj", O_WRONLY | O_CLOEXEC);
  if (fd >= 0) write_all(fd, "1000", 4);
  shut(&fd);
}

// The guest keeps its descriptors up to REPORT_FD in use, so none of `fds` is overwritten before it is
// copied.
static void set_up_child(const int fds[4], bool in_cgroups, int report) {
  int join_error = 0;
  if (in_cgroups) volunteer_for_oom();
  for (int index = 0; in_cgroups && index < descriptors.join_count; index++) {
    if (write(descriptors.joins[index], "0", 1) != 1) join_error = errno;
  }
  for (int index = 0; index < 4; index++) {
    if (fds[index] < 0) close(index);
    else dup2(fds[index], index);
  }
  dup3(report, REPORT_FD, O_CLOEXEC);
  close_from(REPORT_FD + 1);
  if ((errno = join_error)) child_fail(NO_CGROUP);
}

pid_t fork_child(int fds[4], bool in_cgroups, int *report) {
  int ends[2] = {-1, -1};
  pid_t pid = make_pipe(ends, 0) ? fork() : -1;
  if (pid == 0) {
    set_up_child(fds, in_cgroups, ends[1]);
    return 0;
  }
  int error = errno;
  shut_all(fds);
  shut(&ends[1]);
  if (pid < 0) shut(&ends[0]);
  *report = ends[0];
  errno = error;
  return pid;
}

int script_file(const char *prefix, const char *script) {
  int fd = memfd_create("script", MFD_CLOEXEC);
  if (fd >= 0 && dprintf(fd, "%s%s\n", prefix, script) < 0) shut(&fd);
  return fd;
}

static void become(const Account *account, bool on_terminal) {
  // Opening /dev/stdout opens the pipe anew, which only its owner may do.
  for (int fd = 0; fd < 3 && account->uid != 0; fd++) {
    struct stat about;
    if (fstat(fd, &about) < 0 || !(on_terminal || S_ISFIFO(about.st_mode))) continue;
    if (fchown(fd, account->uid, account->gid) < 0) child_fail(NO_USER);
  }
  if (setgroups(account->group_count, account->groups) < 0) child_fail(NO_USER);
  if (setresgid(account->gid, account->gid, account->gid) < 0) child_fail(NO_USER);
  if (setresuid(account->uid, account->uid, account->uid) < 0) child_fail(NO_USER);
}

static void set_environment(Span env, const Account *account) {
  size_t count;
  environ = split_words(env, &count);
  setenv("HOME", account->home ? account->home : "/", false);
  if (!account->name) return;
  setenv("USER", account->name, false);
  setenv("LOGNAME", account->name, false);
}

// As execvp(), but it hands no file to /bin/sh. Returns the error.
static int exec_on_path(char **argv) {
  if (strchr(argv[0], '/') || !*argv[0]) {
    execv(argv[0], argv);
    return errno;
  }
  int error = ENOENT;
  for (const char *folder = getenv("PATH"), *end; folder; folder = *end ? end + 1 : NULL) {
    char path[PATH_MAX];
    end = strchrnul(folder, ':');
    int size = snprintf(path, sizeof path, "%.*s%s%s", (int)(end - folder), folder, end > folder ? "/" : "",
                        argv[0]);
    if (size >= PATH_MAX) continue;
    execv(path, argv);
    if (errno == EACCES) error = errno;
    else if (errno != ENOENT && errno != ENOTDIR) return errno;
  }
  return error;
}

static _Noreturn void exec_words(Span words) {
  size_t count;
  char **argv = split_words(words, &count);
  int error = exec_on_path(argv);
  bool missing = error == ENOENT || error == ENOTDIR;
  dprintf(2, "%.4096s: %s\n", argv[0],
          missing && !strchr(argv[0], '/') ? "command not found" : strerror(error));
  _exit(missing ? 127 : 126);
}

// Returns only if the image has no such shell. One that is there but broken is an error, not a reason to try
// another.
static void exec_shell(char **argv) {
  char path[16];
  snprintf(path, sizeof path, "/bin/%s", argv[0]);
  execv(path, argv);
  if (errno == ENOENT || errno == ENOTDIR) errno = exec_on_path(argv);
  if (errno != ENOENT) child_fail(NO_SHELL);
}

static _Noreturn void exec_program(const Launch *plan, bool has_script_file) {
  char *script = has_script_file ? ". /proc/self/fd/3" : (char *)plan->words.data;
  switch (plan->program) {
    case RUN_WORDS:
      exec_words(plan->words);
    case RUN_SCRIPT:
      exec_shell((char *[]){"bash", "-c", "--", script, NULL});
      exec_shell((char *[]){"sh", "-c", "--", script, NULL});
      break;
    case RUN_USER_SHELL:
      exec_shell((char *[]){"bash", "-i", NULL});
      exec_shell((char *[]){"sh", "-i", NULL});
      break;
    case RUN_DRIVEN_SHELL:
      exec_shell((char *[]){"bash", "--norc", "--noediting", "-i", NULL});
      exec_shell((char *[]){"sh", "-i", NULL});
      break;
    case RUN_HOLDER:
      // The exec leaves the guest's memory behind, and opens this process's descriptors to its user.
      fcntl(REPORT_FD, F_SETFD, 0);
      execv("/proc/self/exe", (char *[]){"rollbox-guest", HOLD_OPTION, NULL});
      child_fail(NO_PROCESS);
  }
  child_fail(NO_SHELL);
}

static void take_place(const Launch *plan, Account *account) {
  if (!find_account(plan->user, account)) {
    errno = 0;
    child_fail(NO_USER);
  }
  become(account, plan->on_terminal);
  const char *within = under_home(plan->folder);
  if (chdir(within ? home_of(account) : plan->folder) < 0) child_fail(NO_FOLDER);
  if (within && *within && chdir(within) < 0) child_fail(NO_FOLDER);
}

Failure probe_launch(const char *user, const char *folder) {
  Launch plan = {.user = user, .folder = folder, .fds = {-1, -1, -1, -1}};
  int report, status = -1;
  pid_t pid = fork_child(plan.fds, false, &report);
  if (pid < 0) return (Failure){NO_PROCESS, errno};
  if (pid == 0) {
    // This tells a full disk from a path that can be no folder.
    if (!make_folders(folder, 0, 0)) child_fail(NO_FOLDER);
    take_place(&plan, &(Account){0});
    _exit(0);
  }
  while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
  Failure failure = read_report(&report);
  return status != 0 && failure.stage == NO_FAILURE ? (Failure){HELPER_KILLED, EINTR} : failure;
}

pid_t launch(Launch *plan, int *report) {
  pid_t pid = fork_child(plan->fds, true, report);
  if (pid != 0) return pid;

  set_mark(0, plan->mark);
  setsid();
  if (plan->on_terminal && ioctl(0, TIOCSCTTY, 0) < 0) child_fail(NO_TERMINAL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  signal(SIGPIPE, SIG_DFL);
  setrlimit(RLIMIT_NOFILE, &open_files);

  Account account;
  take_place(plan, &account);
  set_environment(plan->env, &account);
  exec_program(plan, plan->fds[3] >= 0);
}
