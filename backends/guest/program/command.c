// Steps that start a fresh process, and those that signal or kill.
#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launch.h"

#define ROUND_MAX (20 * MILLISECOND)
// A process that is still there by then has SIGKILL pending, and will run no more of its own code.
#define KILLING_MAX (30 * SECOND)

static void set_size(int terminal, const Request *request) {
  ioctl(terminal, TIOCSWINSZ, &(struct winsize){.ws_row = request->rows, .ws_col = request->columns});
}

static bool open_terminal(Step *step, const Request *request, int theirs[3]) {
  step->input = open("/dev/ptmx", O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
  if (step->input < 0 || ioctl(step->input, TIOCSPTLCK, &(int){0}) < 0) return false;
  set_size(step->input, request);
  if ((theirs[0] = ioctl(step->input, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0) return false;
  return (theirs[1] = dup(theirs[0])) >= 0 && (theirs[2] = dup(theirs[0])) >= 0 &&
         (step->streams[0].fd = dup(step->input)) >= 0;
}

void command_begin(Step *step, const Request *request) {
  const Work *work = &step->work;
  Launch plan = {
      .program = work->flags & IS_SCRIPT ? RUN_SCRIPT
                 : work->words.size      ? RUN_WORDS
                                         : RUN_USER_SHELL,
      .words = work->words,
      .env = work->env,
      .folder = work->path,
      .user = work->user,
      .mark = step_mark(step),
      .on_terminal = work->kind == TERMINAL,
      .fds = {-1, -1, -1, -1},
  };
  meter_start(step);
  bool ready = plan.on_terminal ? open_terminal(step, request, plan.fds)
                                : (plan.fds[0] = input_open(step)) >= 0 && output_open(step, plan.fds + 1);
  if (ready && plan.program == RUN_SCRIPT && work->words.size > WORD_BYTES_MAX) {
    ready = (plan.fds[3] = script_file("exec 3<&-; ", work->words.data)) >= 0;
  }
  if (!ready) {
    shut_all(plan.fds);
    step_fail(step, plan.on_terminal ? NO_TERMINAL : NO_PROCESS);
  } else if ((step->pid = launch(&plan, &step->report)) < 0) {
    step_fail(step, NO_PROCESS);
  } else {
    meter_restart_clock(step, false);
  }
}

void command_resize(const Request *request) {
  Step *step = step_find(request->number);
  if (step && step->work.kind == TERMINAL && step->input >= 0) set_size(step->input, request);
}

void command_exited(Step *step, int status) {
  step->pid = 0;
  step->status = status;
  step->failure = read_report(&step->report);
  // The rest of its tree may be gone too.
  if (step->killing.since) step->killing.next = 0;
  else step_finish(step);
}

// The first process is named as well, because it marks itself only once it gets to run.
static unsigned signal_tree(const Step *step, int signal) {
  if (step->pid) kill(step->pid, signal);
  return (step->pid != 0) +
         signal_marked(step_mark(step), step_mark(step), step->pid ? step->pid : shell_pid, signal);
}

void command_signal(Step *step) {
  Step *target = step_find(step->work.target);
  if (target && target->pid && is_command(target)) {
    if (step->work.signal == SIGKILL) command_abort(target);
    else signal_tree(target, step->work.signal);
  }
  step_finish(step);
}

void command_abort(Step *step) {
  if (step->killing.since) return;
  step->killing.since = now();
  // Stopped first, so that none of them acts on the death of another.
  signal_tree(step, SIGSTOP);
  if (step->work.kind != SHELL) signal_tree(step, SIGKILL);
  // What a shell says about the killing is not the command's output.
  output_close(step);
  wake_at(0);
}

void command_kill_all(Step *step) {
  bool helpers_run = false;
  for (Step *other = steps; other != step; other = other->next)
    helpers_run |= other->pid && !is_command(other);
  // This reaches everything in one blow, which no fork can outrun. But file calls under way must live.
  if (!helpers_run) kill(-1, SIGKILL);
  for (Step *other = steps; other != step; other = other->next) {
    if (other->pid && is_command(other)) kill(other->pid, SIGKILL);
  }
  if (shell_pid) kill(shell_pid, SIGKILL);
  step->killing.since = now();
}

bool killing_is_due(Killing *killing) {
  Micros time = now();
  bool due = time >= killing->next;
  if (due) killing->next = time + MIN(MILLISECOND + (time - killing->since) / 2, ROUND_MAX);
  wake_at(killing->next);
  return due;
}

bool killing_is_overdue(const Killing *killing) { return now() - killing->since > KILLING_MAX; }

static unsigned kill_earlier(const Step *step) {
  unsigned left = signal_marked(1, step_mark(step), 0, SIGKILL) + (shell_pid != 0);
  for (const Step *other = steps; other != step; other = other->next) left += other->pid && is_command(other);
  return left;
}

void command_advance(Step *step) {
  if (!killing_is_due(&step->killing)) return;
  unsigned left = step->work.kind == KILL_ALL ? kill_earlier(step) : signal_tree(step, SIGKILL);
  if (left > 0 && !killing_is_overdue(&step->killing)) return;
  if (step->pid) step->status = SIGKILL;
  step_finish(step);
}
