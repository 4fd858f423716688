// The table of steps: each number begins at most once, and its end is kept until the host lets go of it.
#include "step.h"

#include <errno.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "channel.h"
#include "processes.h"

// A flood of dying processes must leave the loop time for everything else.
#define REAPED_PER_TURN 256

Step *steps;
uint32_t high_water;

Step *step_find(uint32_t number) {
  for (Step *step = steps; step; step = step->next) {
    if (step->number == number && !step->forgotten) return step;
  }
  return NULL;
}

static void send_end(Step *step) {
  const Meter *meter = &step->meter;
  Bytes body = {0};
  put_u8(&body, step->failure.stage);
  put_u32(&body, step->failure.error);
  put_u32(&body, step->status);
  put_u8(&body, step->timed_out | step->stalled << 1 | step->shell_ended << 2);
  put_u64(&body, meter->started);
  put_u64(&body, meter->ended);
  put_u64(&body, meter->cpu);
  put_u64(&body, meter->cpu_wait);
  put_u64(&body, meter->group_cpu);
  put_u64(&body, meter->clock.starved);
  put_u64(&body, meter->oom_kills_before);
  put_u64(&body, meter->oom_kills_after);
  output_put(&body, step, (uint64_t[]){0, 0});
  reply(&step->end_request, &body);
}

static void send_forgotten(uint32_t request) {
  send_end(&(Step){.end_request = request, .failure.stage = FORGOTTEN});
}

static Step *add_step(const Request *request) {
  Step *step = allocate(sizeof *step), **last = &steps;
  step->number = request->number;
  step->work = request->work;
  step->end_request = request->id;
  step->report = step->input = step->content.fd = -1;
  step->streams[0] = step->streams[1] = (Stream){.fd = -1, .capture.limit = request->work.limit};
  while (*last && (*last)->number <= step->number) last = &(*last)->next;
  step->next = *last;
  return *last = step;
}

// A shell step may have to wait, so it keeps its own copy of the request.
static void enqueue(Step *step, Span frame) {
  Request copy;
  bytes_add(&step->frame, frame.data, frame.size);
  parse_request((Span){step->frame.data, step->frame.size}, &copy);
  step->work = copy.work;
  step->state = QUEUED;
}

static void begin(const Request *request) {
  Step *step = add_step(request);
  high_water = MAX(high_water, step->number);
  step->state = RUNNING;
  switch (step->work.kind) {
    case EXEC:
    case TERMINAL:
      command_begin(step, request);
      break;
    case SHELL:
      enqueue(step, request->frame);
      shell_advance();
      break;
    case SIGNAL:
      command_signal(step);
      break;
    case KILL_ALL:
      command_kill_all(step);
      break;
    case INPUT:
      break;
    default:
      file_begin(step);
  }
}

void step_start(const Request *request) {
  Step *step = step_find(request->number);
  if (!step) {
    if (request->number > high_water) begin(request);
    else send_forgotten(request->id);
  } else if (step->from_earlier_host && (step->work.kind == READ || step->work.kind == LIST)) {
    // What the earlier host was given is gone with it.
    step_forget(step);
    begin(request);
  } else {
    step->end_request = request->id;
    if (step->state == DONE) send_end(step);
  }
}

void step_finish(Step *step) {
  output_close(step);
  input_close(step);
  shut(&step->report);
  bytes_free(&step->frame);
  meter_stop(step);
  step->state = DONE;
  step->pid = 0;
  step->muted = false;
  if (step->end_request) send_end(step);
  // Others may have been waiting for this one.
  wake_at(0);
}

void step_fail(Step *step, Stage stage) {
  step->failure = (Failure){stage, errno};
  step_finish(step);
}

void step_forget(Step *step) {
  if (step->end_request) send_forgotten(step->end_request);
  step->end_request = 0;
  step->forgotten = true;
  // A file helper finds its pipe closed, tidies up and ends.
  file_close_content(step);
  if (step->state == DONE) return;
  if (step->state == QUEUED || step->work.kind == INPUT) step_finish(step);
  else if (is_command(step)) command_abort(step);
  else input_close(step);
}

static void free_forgotten(void) {
  static uint64_t freed_bytes;
  for (Step **link = &steps, *step; (step = *link);) {
    if (!step->forgotten || step->state != DONE) {
      link = &step->next;
      continue;
    }
    *link = step->next;
    freed_bytes += sizeof *step + step->feed.received + step->content.offset;
    for (int index = 0; index < 2; index++) {
      freed_bytes += step->streams[index].capture.size;
      capture_clear(&step->streams[index].capture);
    }
    free(step);
  }
  // Thousands of guests sit idle on a node, so what a busy spell took goes back to the kernel.
  if (!steps && freed_bytes > 32 << 10) {
    malloc_trim(0);
    freed_bytes = 0;
  }
}

void steps_advance(void) {
  meter_advance();
  for (Step *step = steps; step; step = step->next) {
    if (step->state == RUNNING) input_advance(step);
    if (step->state == RUNNING && step->killing.since && step->work.kind != SHELL) command_advance(step);
  }
  shell_advance();
  free_forgotten();
}

void steps_watch(void) {
  for (Step *step = steps; step; step = step->next) {
    input_watch(step);
    file_watch(step);
  }
  output_watch();
  shell_watch();
  meter_watch();
}

static Step *step_of(pid_t pid) {
  Step *step = steps;
  while (step && step->pid != pid) step = step->next;
  return step;
}

static void reap(pid_t pid) {
  Step *own = step_of(pid), *payer = own ? own : running_step_marked(mark_of(pid));
  Micros cpu_wait = payer ? cpu_wait_of(pid) : 0;
  struct rusage usage;
  int status;
  if (wait4(pid, &status, WNOHANG | __WALL, &usage) != pid) return;
  if (payer) meter_charge(payer, &usage, cpu_wait);
  if (!own) shell_reaped(pid, status);
  else if (is_command(own)) command_exited(own, status);
  else file_exited(own, status);
}

static void note_stop(pid_t pid) {
  waitid(P_PID, pid, &(siginfo_t){0}, WSTOPPED | WNOHANG | __WALL);
  Step *step = step_of(pid);
  if (!step) shell_stopped(pid);
  else if (!is_command(step)) file_stopped(step);
}

void steps_reap(void) {
  for (int count = 0; count < REAPED_PER_TURN; count++) {
    siginfo_t child = {0};
    if (waitid(P_ALL, 0, &child, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) < 0 || !child.si_pid)
      return;
    if (child.si_code == CLD_STOPPED || child.si_code == CLD_TRAPPED) note_stop(child.si_pid);
    else reap(child.si_pid);
  }
  raise(SIGCHLD);
}
