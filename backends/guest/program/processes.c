#include "processes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define UNMARKED_LIMIT ((rlim_t)1 << 40)

void marks_prepare(void) {
  if (!set_mark(0, 0)) die("the hard limit on file locks must be unlimited (ulimit -Hx)");
}

bool set_mark(pid_t pid, Mark mark) {
  struct rlimit limit = {UNMARKED_LIMIT - mark, UNMARKED_LIMIT - mark};
  if (prlimit(pid, RLIMIT_LOCKS, &limit, NULL) == 0) return true;
  // Only a caller whose real ids are the process's own may set its limits.
  uid_t uid;
  gid_t gid;
  if (pid == 0 || !owner_of(pid, &uid, &gid)) return false;
  bool done = !setresgid(gid, -1, -1) && !setresuid(uid, -1, -1) && !prlimit(pid, RLIMIT_LOCKS, &limit, NULL);
  if (setresuid(0, -1, -1) < 0 || setresgid(0, -1, -1) < 0) die("cannot become root again");
  return done;
}

static bool read_text(int folder, const char *path, char *text, size_t size) {
  int fd = openat(folder, path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return false;
  ssize_t count = read(fd, text, size - 1);
  close(fd);
  text[MAX(count, 0)] = '\0';
  return count > 0;
}

// `folder` is /proc, or the `task` folder of a process.
static bool read_about(int folder, pid_t pid, const char *file, char *text, size_t size) {
  char path[48];
  snprintf(path, sizeof path, "%d/%s", pid, file);
  return read_text(folder, path, text, size);
}

Mark mark_of(pid_t pid) {
  static const char LABEL[] = "Max file locks";
  struct rlimit limit;
  if (prlimit(pid, RLIMIT_LOCKS, NULL, &limit) < 0) {
    char text[2048], *field;
    if (errno == ESRCH || !read_about(descriptors.proc, pid, "limits", text, sizeof text)) return 0;
    if (!(field = strstr(text, LABEL))) return 0;
    strtoull(field + strlen(LABEL), &field, 10);
    char *end;
    limit.rlim_max = strtoull(field, &end, 10);
    if (end == field) return 0;
  }
  return limit.rlim_max < UNMARKED_LIMIT ? UNMARKED_LIMIT - limit.rlim_max : 0;
}

Step *running_step_marked(Mark mark) {
  Step *step = steps;
  while (step && !(step->state == RUNNING && is_command(step) && step_mark(step) == mark)) step = step->next;
  return step;
}

static void each_number_in(int folder, void (*visit)(pid_t, void *), void *context) {
  _Alignas(struct dirent64) char entries[4096];
  lseek(folder, 0, SEEK_SET);
  for (ssize_t size; (size = getdents64(folder, entries, sizeof entries)) > 0;) {
    for (ssize_t at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
      pid_t pid = atoi(((struct dirent64 *)(entries + at))->d_name);
      if (pid > 1) visit(pid, context);
    }
  }
}

void each_process(void (*visit)(pid_t, void *), void *context) {
  each_number_in(descriptors.proc, visit, context);
}

typedef struct {
  Mark first, last;
  pid_t spared;
  int signal;
  unsigned count;
} Volley;

static void signal_if_marked(pid_t pid, void *context) {
  Volley *volley = context;
  if (pid == volley->spared) return;
  Mark mark = mark_of(pid);
  // A process that has changed its own mark gains nothing: any step that is killed takes it along.
  bool forged = mark > 2 * (Mark)high_water && volley->signal == SIGKILL;
  if (forged || (mark >= volley->first && mark <= volley->last))
    volley->count += kill(pid, volley->signal) == 0;
}

unsigned signal_marked(Mark first, Mark last, pid_t spared, int signal) {
  Volley volley = {first, last, spared, signal, 0};
  each_process(signal_if_marked, &volley);
  return volley.count;
}

static bool read_usage(int folder, pid_t pid, Usage *usage) {
  enum { USER_TIME = 14, SYSTEM_TIME = 15, CHILDREN_SYSTEM_TIME = 17, THREADS = 20 };
  char text[1024], *field;
  // The name, in brackets, may hold anything; what follows the last bracket is the kernel's.
  if (!read_about(folder, pid, "stat", text, sizeof text) || !(field = strrchr(text, ')'))) return false;
  if (strlen(field) < 4) return false;
  *usage = (Usage){.state = field[2]};
  field += 3;
  for (int index = 4; index <= THREADS; index++) {
    long long value = strtoll(field, &field, 10);
    if (index >= USER_TIME && index <= CHILDREN_SYSTEM_TIME)
      usage->cpu += value * SECOND / sysconf(_SC_CLK_TCK);
    if (index == SYSTEM_TIME) usage->own_cpu = usage->cpu;
    if (index == THREADS) usage->threads = value;
  }
  return true;
}

bool usage_of(pid_t pid, Usage *usage) { return read_usage(descriptors.proc, pid, usage); }

static Micros read_cpu_wait(int folder, pid_t pid) {
  char text[96], *field;
  if (!read_about(folder, pid, "schedstat", text, sizeof text)) return 0;
  strtoull(text, &field, 10);
  return strtoull(field, NULL, 10) / 1000;
}

Micros cpu_wait_of(pid_t pid) { return read_cpu_wait(descriptors.proc, pid); }

typedef struct {
  int folder;
  Census *census;
  Micros *cpu_wait;
} Threads;

static void add_thread(const Threads *threads, pid_t thread, char state) {
  threads->census->runnable += state == 'R';
  threads->census->blocked += state == 'D';
  if (threads->cpu_wait) *threads->cpu_wait += read_cpu_wait(threads->folder, thread);
}

static void count_thread(pid_t thread, void *context) {
  Threads *threads = context;
  Usage usage;
  if (read_usage(threads->folder, thread, &usage)) add_thread(threads, thread, usage.state);
}

void count_threads(pid_t pid, const Usage *usage, Census *census, Micros *cpu_wait) {
  Threads threads = {descriptors.proc, census, cpu_wait};
  if (usage->threads <= 1) {
    add_thread(&threads, pid, usage->state);
    return;
  }
  char path[32];
  snprintf(path, sizeof path, "%d/task", pid);
  threads.folder = openat(descriptors.proc, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (threads.folder >= 0) each_number_in(threads.folder, count_thread, &threads);
  shut(&threads.folder);
}

unsigned runnable_on_node(void) {
  char text[96], *field;
  if (!read_text(descriptors.proc, "loadavg", text, sizeof text) || !(field = strchr(text, '/'))) return 0;
  while (field > text && field[-1] != ' ') field--;
  return atoi(field);
}

bool owner_of(pid_t pid, uid_t *uid, gid_t *gid) {
  char path[16];
  struct stat about;
  snprintf(path, sizeof path, "%d", pid);
  if (fstatat(descriptors.proc, path, &about, 0) < 0) return false;
  *uid = about.st_uid;
  *gid = about.st_gid;
  return true;
}
