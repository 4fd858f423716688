// Which step each process belongs to, and what /proc says of it.
//
// A step's processes carry its mark in their hard RLIMIT_LOCKS, which the kernel does not otherwise use. The
// mark passes through fork, exec, setsid and a change of user, and cannot be raised again. So it finds a
// whole tree with no helper process that a workload could kill, and tells apart the children that one shell
// starts in different steps.
#pragma once
#include "step.h"

// 0 is no mark: the guest and its file helpers.
typedef uint64_t Mark;
static inline Mark step_mark(const Step *step) { return 2 * (Mark)step->number; }
// For what serves a step without being its work: a shell's start-up, and the holder of its streams.
static inline Mark setup_mark(const Step *step) { return step_mark(step) - 1; }

void marks_prepare(void);
// A mark can only be replaced by a higher one. `pid` 0 is the caller.
bool set_mark(pid_t pid, Mark mark);
Mark mark_of(pid_t pid);
Step *running_step_marked(Mark mark);

// Calls `visit` for every process but the guest.
void each_process(void (*visit)(pid_t, void *), void *context);
// Signals the processes with a mark from `first` to `last`, apart from `spared`, and returns how many there
// were.
unsigned signal_marked(Mark first, Mark last, pid_t spared, int signal);

typedef struct {
  char state;
  unsigned threads;
  Micros cpu;  // with that of the children that it has reaped
  Micros own_cpu;
} Usage;
bool usage_of(pid_t pid, Usage *usage);
// How long its main thread has waited for a core.
Micros cpu_wait_of(pid_t pid);
typedef struct {
  unsigned runnable;  // running, or waiting for a core
  unsigned blocked;   // in uninterruptible sleep
} Census;
// Adds its threads to `census`, and their waits for a core to `*cpu_wait` if that is given.
void count_threads(pid_t pid, const Usage *usage, Census *census, Micros *cpu_wait);
// On the whole node, the guest included.
unsigned runnable_on_node(void);
bool owner_of(pid_t pid, uid_t *uid, gid_t *gid);
