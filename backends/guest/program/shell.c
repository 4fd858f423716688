// The persistent shell, and the queue of its steps.
//
// It runs in interactive mode, where an error or a SIGINT drops the current command and keeps the shell. Its
// stdin is a socket, on which the guest sends lines and the shell reports their end. Each script is sourced
// with pipes of its own, so a daemon never writes into a later step. A running shell cannot be handed
// descriptors, and the guest's are closed to it, so a holder process keeps them where the shell can open
// them: under /proc.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "launch.h"
#include "paging.h"

// A shell that is told to drop its command is killed if it sleeps through this many rounds, or burns this
// much CPU itself. Neither is time on the clock, so a busy node does not cost a shell its state.
#define DEAF_ROUNDS_MAX 100
#define DEAF_CPU_MAX SECOND

static const char SET_UP[] =
    "case ${BASH_VERSION-} in ?*) set +H +o history;; esac; set +m; unset HISTFILE\n";
// Bash takes a SIGINT for handled if the child that it waits for dies of anything else. A trap runs after
// that wait.
static const char ARM[] = "\\command trap '\\command trap - INT; \\command kill -INT $$' URG; ";

typedef enum {
  GREETING,  // shows that the shell is alive, and gives it new secrets
  INIT,
  SCRIPT,
} Phase;

pid_t shell_pid;

static struct {
  int socket, report;
  Bytes out;
  char line[32];
  size_t line_size;
  uint32_t secrets_version;
  int last_status;
} shell = {.socket = -1, .report = -1};

// The step that has the shell.
static struct {
  Step *step;
  Phase phase;
  bool shell_is_new;
  bool shell_is_busy;  // it owes a report
  pid_t holder;
  int holder_report;
  bool children_are_gone;
  unsigned deaf_rounds;
  Micros cpu_at_abort, cpu_last_round;
} turn = {.holder_report = -1};

// Only a report that begins with this counts. Asking twice is harmless.
static unsigned ticket;

static void ask_for_report(void) {
  bytes_print(&shell.out, "\\command eval \"\\command trap - URG; \\command echo %u $? >&0\"\n", ticket);
}

static void expect_report(void) {
  ticket++;
  turn.shell_is_busy = true;
  ask_for_report();
}

static void release_holder(void) {
  if (turn.holder > 0) kill(turn.holder, SIGKILL);
  turn.holder = 0;
  shut(&turn.holder_report);
}

static void end_turn(void) {
  release_holder();
  step_finish(turn.step);
  turn.step = NULL;
}

static void fail_turn(Failure failure) {
  turn.step->failure = failure;
  // A shell that has not had its shellInit must not serve the next step.
  if (turn.phase != SCRIPT && shell_pid) kill(shell_pid, SIGKILL);
  end_turn();
}

static bool start_shell(const Step *step) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return false;
  ioctl(ends[0], FIONBIO, &(int){1});
  Launch plan = {
      .program = RUN_DRIVEN_SHELL,
      .env = step->work.env,
      .folder = step->work.path,
      .user = step->work.user,
      .mark = setup_mark(step),
      .fds = {ends[1], dup(descriptors.null), dup(descriptors.null), -1},
  };
  pid_t pid = launch(&plan, &shell.report);
  if (pid < 0) {
    close(ends[0]);
    return false;
  }
  shell_pid = pid;
  shell.socket = ends[0];
  shell.secrets_version = step->work.secrets_version;
  shell.last_status = shell.line_size = 0;
  bytes_add(&shell.out, SET_UP, strlen(SET_UP));
  return true;
}

static void greet(void) {
  const Work *work = &turn.step->work;
  turn.phase = GREETING;
  meter_restart_clock(turn.step, true);
  turn.shell_is_new = !shell_pid;
  if (!shell_pid && !start_shell(turn.step)) {
    fail_turn((Failure){NO_PROCESS, errno});
    return;
  }
  if (!turn.shell_is_new) kill(shell_pid, SIGCONT);
  if (shell.secrets_version != work->secrets_version) bytes_print(&shell.out, "%s\n", work->shell_exports);
  shell.secrets_version = work->secrets_version;
  expect_report();
}

static void start_holder(Phase phase) {
  Step *step = turn.step;
  uid_t uid = 0;
  gid_t gid = 0;
  char user[24];
  owner_of(shell_pid, &uid, &gid);
  snprintf(user, sizeof user, "%u:%u", uid, gid);
  Launch plan = {
      .program = RUN_HOLDER, .folder = "/", .user = user, .mark = setup_mark(step), .fds = {-1, -1, -1, -1}};
  turn.phase = phase;
  meter_restart_clock(step, true);
  step->muted = phase == INIT;
  bool ready =
      (plan.fds[0] = phase == INIT ? dup(descriptors.null) : input_open(step)) >= 0 &&
      output_open(step, plan.fds + 1) &&
      (plan.fds[3] = script_file("", phase == INIT ? step->work.shell_init : step->work.words.data)) >= 0;
  if (ready && (turn.holder = launch(&plan, &turn.holder_report)) > 0) return;
  shut_all(plan.fds);
  fail_turn((Failure){NO_PROCESS, errno});
}

static void send_script(void) {
  if (turn.phase == SCRIPT) {
    set_mark(shell_pid, step_mark(turn.step));
    meter_discount(turn.step, shell_pid);
  }
  bytes_add(&shell.out, ARM, strlen(ARM));
  if (shell.last_status != 0) {
    // Puts $? back. On the left of && a failure does not set off `set -e`.
    bytes_print(&shell.out, "__rollbox() { \\command unset -f __rollbox; return %d; }; __rollbox && :; ",
                shell.last_status);
  }
  pid_t pid = turn.holder;
  bytes_print(&shell.out, "\\command . /proc/%d/fd/3 </proc/%d/fd/0 >|/proc/%d/fd/1 2>|/proc/%d/fd/2\n", pid,
              pid, pid, pid);
  expect_report();
  bytes_flush(&shell.out, shell.socket);
  meter_restart_clock(turn.step, false);
}

static void on_holder_ready(void *unused) {
  (void)unused;
  Failure failure = {NO_PROCESS, ESRCH};
  if (turn.holder_report < 0) return;
  if (read(turn.holder_report, &failure, sizeof failure) < 0) return;
  shut(&turn.holder_report);
  if (turn.step->killing.since) return;
  if (failure.stage == NO_FAILURE) send_script();
  // Once it runs, the workload can write to its report pipe, so that is not trusted to blame the platform.
  else fail_turn((Failure){NO_PROCESS, failure.error == EAGAIN ? ESRCH : failure.error});
}

static void on_report(int status) {
  Step *step = turn.step;
  turn.shell_is_busy = false;
  if (step->killing.since) {
    shell.last_status = 128 + SIGKILL;
    step->killing.next = 0;
  } else if (turn.phase == GREETING) {
    shut(&shell.report);
    start_holder(turn.shell_is_new && *step->work.shell_init ? INIT : SCRIPT);
  } else if (turn.phase == INIT) {
    release_holder();
    output_close(step);
    // What shellInit prints is shown only if it fails.
    for (int index = 0; index < 2 && status == 0; index++) capture_clear(&step->streams[index].capture);
    start_holder(SCRIPT);
  } else {
    shell.last_status = status;
    step->status = W_EXITCODE(status, 0);
    end_turn();
  }
}

static void on_socket(void *unused) {
  (void)unused;
  char text[256];
  if (shell.socket < 0) return;
  ssize_t count = read(shell.socket, text, sizeof text);
  // The shell is ending, or has made way for another program by `exec`. Its exit will tell.
  if (count == 0 || (count < 0 && errno != EAGAIN)) shut(&shell.socket);
  for (ssize_t at = 0; at < count; at++) {
    if (text[at] != '\n') {
      if (shell.line_size < sizeof shell.line - 1) shell.line[shell.line_size++] = text[at];
      continue;
    }
    char *rest;
    shell.line[shell.line_size] = '\0';
    shell.line_size = 0;
    if (strtoul(shell.line, &rest, 10) == ticket && turn.step && turn.shell_is_busy)
      on_report(atoi(rest) & 255);
  }
}

void shell_reaped(pid_t pid, int status) {
  if (pid == turn.holder) turn.holder = 0;
  if (pid != shell_pid) return;
  Failure failure = read_report(&shell.report);
  shell_pid = 0;
  shut(&shell.socket);
  bytes_free(&shell.out);
  Step *step = turn.step;
  if (!step) return;
  turn.shell_is_busy = false;
  if (turn.phase == GREETING && !turn.shell_is_new && !step->killing.since) {
    // It was dying already, of something before this step.
    greet();
    return;
  }
  step->failure = failure;
  step->status = status;
  step->shell_ended = true;
  if (step->killing.since) step->killing.next = 0;
  else end_turn();
}

void shell_stopped(pid_t pid) {
  // A script that stops its own shell has to live with that. Before the script, it is our machinery that was
  // stopped.
  if (!turn.step) return;
  if (pid == turn.holder ? turn.holder_report >= 0 : pid == shell_pid && turn.phase == GREETING)
    kill(pid, SIGCONT);
}

// One round of getting the shell to drop its script. Returns whether its children may be killed now. Until it
// has taken the signal they must not be: it would go on with the next command, or with half a command
// substitution.
static bool interrupt_shell(void) {
  Usage usage;
  if (!usage_of(shell_pid, &usage)) return true;
  bool was_told = turn.cpu_at_abort >= 0;
  if (!was_told) turn.cpu_at_abort = usage.own_cpu;
  // The shell may not have run at all, and another interrupt would only set it back.
  bool is_held_up = was_told && usage.state == 'R' && machine_is_stalled();
  if (is_held_up) turn.cpu_at_abort += usage.own_cpu - turn.cpu_last_round;
  turn.cpu_last_round = usage.own_cpu;
  if (is_held_up) return false;
  bool is_idle = turn.children_are_gone && usage.state != 'R' && usage.state != 'D';
  turn.deaf_rounds += is_idle;
  bool deaf = turn.deaf_rounds > DEAF_ROUNDS_MAX || usage.own_cpu - turn.cpu_at_abort > DEAF_CPU_MAX;
  // Where both reach it at once, as on a single core, each interrupt drops its round's request for a report.
  bool only_asks = is_idle && turn.deaf_rounds % 2 == 1;
  if (deaf || !only_asks) kill(shell_pid, deaf ? SIGKILL : SIGURG);
  kill(shell_pid, SIGCONT);
  // The interrupt may drop the request for a report along with the command.
  if (shell.out.size == 0) ask_for_report();
  return was_told && usage.state != 'R' && usage.state != 'D';
}

static void advance_abort(Step *step) {
  if (!killing_is_due(&step->killing)) return;
  bool set_up = turn.phase == SCRIPT, overdue = killing_is_overdue(&step->killing), may_kill = true;
  if (shell_pid && (!set_up || (overdue && turn.shell_is_busy))) {
    kill(shell_pid, SIGKILL);
    step->shell_ended = true;
  } else if (turn.shell_is_busy) {
    may_kill = interrupt_shell();
  } else if (shell_pid && !turn.children_are_gone && shell.out.size == 0) {
    // Dash reaps a killed job only when it next runs a command.
    ask_for_report();
  }
  Mark first = set_up ? step_mark(step) : setup_mark(step);
  turn.children_are_gone =
      signal_marked(first, step_mark(step), shell_pid, may_kill ? SIGKILL : SIGSTOP) == 0;
  if (overdue || (turn.children_are_gone && !turn.shell_is_busy && (set_up || !shell_pid))) end_turn();
}

// A shell step waits for earlier ones, and for an earlier kill-all.
static Step *next_in_queue(void) {
  for (Step *step = steps; step; step = step->next) {
    if (step->state == QUEUED) return step;
    if (step->state == RUNNING && step->work.kind == KILL_ALL) break;
  }
  return NULL;
}

void shell_advance(void) {
  if (turn.step && turn.step->killing.since) advance_abort(turn.step);
  while (!turn.step && (turn.step = next_in_queue())) {
    turn.step->state = RUNNING;
    turn.shell_is_busy = turn.children_are_gone = false;
    turn.deaf_rounds = 0;
    turn.cpu_at_abort = -1;
    meter_start(turn.step);
    greet();
  }
}

void shell_watch(void) {
  if (shell.socket < 0 || !bytes_flush(&shell.out, shell.socket)) bytes_free(&shell.out);
  watch(shell.socket, POLLIN | (shell.out.size ? POLLOUT : 0), on_socket, NULL);
  watch(turn.holder_report, POLLIN, on_holder_ready, NULL);
}
