// Starting processes. The guest never waits for a child, which the workload could stop at any moment.
#pragma once
#include "processes.h"

// Every child gets its descriptors 0 to 3 from its caller, and this one for its `Failure`.
#define REPORT_FD 4
#define HOLD_OPTION "--hold"
// A word of an argv array can be no longer, its NUL included.
#define WORD_BYTES_MAX (128 << 10)

typedef enum {
  RUN_WORDS,
  RUN_SCRIPT,        // the one word; or, if there is a descriptor 3, what that holds
  RUN_USER_SHELL,    // for a person at a terminal
  RUN_DRIVEN_SHELL,  // reads its commands from the guest
  RUN_HOLDER,        // keeps its descriptors open, for the shell to open through /proc
} Program;

typedef struct {
  Program program;
  Span words, env;
  const char *folder, *user;
  Mark mark;
  bool on_terminal;
  int fds[4];  // -1 leaves one closed
} Launch;

void launch_prepare(void);
// Forks a child that holds nothing of the guest's but `fds`, and closes those here. Returns as fork() does;
// in the guest, `*report` is then the other end of the child's REPORT_FD.
pid_t fork_child(int fds[4], bool in_cgroups, int *report);
// In a child: reports `errno` and ends.
_Noreturn void child_fail(Stage stage);
// Starts a workload process, or returns -1. Closes `fds` either way.
pid_t launch(Launch *plan, int *report);
// Whether a command could start as `user` in `folder`. It waits for a child, so no workload may have run yet.
Failure probe_launch(const char *user, const char *folder);
// What the child reported, if anything. Closes `*report`.
Failure read_report(int *report);
// A file in memory that holds `prefix`, `script` and a newline, or -1.
int script_file(const char *prefix, const char *script);
void shut_all(int fds[4]);
