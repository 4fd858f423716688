// PID 1 of a cell. For each order it starts a program in the run's own root, and sweeps up after it.
// sitecustomize.py does the same from inside Python.
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "warden.h"

static void report(int kind, int value) { write_fully(REPORT_FD, &(Report){kind, value}, sizeof(Report)); }

static long or_fail(long result) {
  if (result >= 0) return result;
  report(FAILED, errno);
  _exit(125);
}

static void redirect(const char *path, int flags, int target) {
  int fd = or_fail(open(path, flags));
  or_fail(dup2(fd, target));
  close(fd);
}

// Who runs it, whether stderr is merged, the count of arguments, the arguments, and the variables.
static char **read_order(void) {
  int fd = or_fail(open(DESK "/order", O_RDONLY));
  struct stat about;
  or_fail(fstat(fd, &about));
  char *text = malloc(about.st_size), **words = calloc(about.st_size + 1, sizeof *words);
  if (!text || !words || read(fd, text, about.st_size) != about.st_size) or_fail(-1);
  close(fd);
  for (off_t at = 0, count = 0; at < about.st_size; at += strlen(text + at) + 1) words[count++] = text + at;
  return words;
}

static _Noreturn void start_program(void) {
  const Account *account = &cell.account;
  char **order = read_order(), **arguments = order + 3, **variables = arguments + atoi(order[2]);
  or_fail(fcntl(REPORT_FD, F_SETFD, FD_CLOEXEC));
  close(ORDER_FD);
  redirect(DESK "/stdin", O_RDONLY, STDIN_FILENO);
  redirect(DESK "/stdout", O_WRONLY, STDOUT_FILENO);
  redirect(*order[1] == '1' ? DESK "/stdout" : DESK "/stderr", O_WRONLY, STDERR_FILENO);
  or_fail(chroot(RUN_ROOT));
  or_fail(chdir(WORK_FOLDER));
  or_fail(setsid());
  or_fail(setgroups(account->group_count, account->groups));
  or_fail(setresgid(account->gid, account->gid, account->gid));
  or_fail(setresuid(account->uid, account->uid, account->uid));
  for (char **variable = variables; *variable; variable++) or_fail(putenv(*variable));
  *variables = NULL;
  execvp(arguments[0], arguments);
  // What the compiler should have made is the program's affair. A tool that the image lacks is not.
  int error = errno;
  if (strncmp(arguments[0], "./", 2) != 0) report(error == ENOENT || error == EACCES ? MISSING : FAILED, error);
  dprintf(STDERR_FILENO, "%s: %s\n", arguments[0], strerror(error));
  _exit(error == ENOENT ? 127 : 126);
}

void become_forker(void) {
  umask(022);
  signal(SIGPIPE, SIG_DFL);
  must(chdir(WORK_FOLDER), WORK_FOLDER);
  environ = cell.environment;
  setenv("HOME", cell.account.home ? cell.account.home : "/", false);
  if (cell.account.name) {
    setenv("USER", cell.account.name, false);
    setenv("LOGNAME", cell.account.name, false);
  }
  if (*cell.interpreter) {
    execvp(*cell.interpreter, cell.interpreter);
    int error = errno;
    dprintf(STDERR_FILENO, "%s: %m", *cell.interpreter);
    if (error == ENOENT || error == EACCES || error == ENOEXEC) report(MISSING, error);
    _exit(1);
  }
  report(READY, 0);
  while (read(ORDER_FD, &(char){0}, 1) == 1) {
    pid_t program = or_fail(fork());
    if (program == 0) start_program();
    int status;
    while (or_fail(wait(&status)) != program) continue;
    report(ENDED, status);
    kill(-1, SIGKILL);
    while (waitpid(-1, NULL, __WALL) > 0) continue;
    report(SWEPT, 0);
  }
  _exit(0);
}
