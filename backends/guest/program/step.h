// A step from its start until the host lets go of it, and the modules that move it along.
#pragma once
#include <sys/resource.h>
#include <sys/types.h>

#include "capture.h"
#include "loop.h"
#include "request.h"

typedef enum {
  NO_FAILURE,
  FORGOTTEN,
  NO_PROCESS,
  NO_CGROUP,
  NO_USER,
  NO_FOLDER,
  NO_SHELL,
  NO_TERMINAL,
  FILE_FAILED,
  NOT_REGULAR,
  TOO_LARGE,
  HELPER_KILLED,
} Stage;

// Why a step has no result. A child process sends this back through its report pipe.
typedef struct {
  int stage, error;
} Failure;

typedef struct {
  int fd;
  Capture capture;
} Stream;

// Bytes on their way from the host to a process.
typedef struct {
  uint64_t received;
  Bytes waiting;
  uint32_t request;  // answered once nothing is waiting
} Feed;

// The latest chunk of what a read or a listing gives, kept until the host asks for the next.
typedef struct {
  int fd;
  uint64_t offset;
  Bytes chunk;
  uint32_t request;
} Content;

// The time that counts against a step's limit.
typedef struct {
  Micros since, sampled;
  Micros group_cpu, user_cpu, guest_wait;  // the counters at the latest sample
  Micros runnable, demand, used;
  Micros held_up;     // by paging; or by the guest or the host, while the sandbox had nothing to run
  Micros blocked;     // on a kernel lock or the disk, while every core was taken or soon after paging
  Micros stall_before, stall, stall_cpu;  // the machine's waits: until the start, since, and as CPU time
  Micros starved;     // all that is not charged
  Micros paging_cpu;  // what the kernel used in the sandbox's name while the node was paging it
} Clock;

typedef struct {
  Micros started, ended;
  Micros cpu, cpu_wait;              // the best figures so far
  Micros past_cpu, past_cpu_wait;    // of processes that are gone, less what the shell had before the step
  Micros live_cpu, live_cpu_wait;    // of the others, in the latest sample
  Micros group_at_start, group_cpu;  // the whole sandbox's use: before the step, and since
  uint64_t oom_kills_before, oom_kills_after;
  Clock clock;
  bool is_setting_up;  // the clock is timing the guest's own preparations
} Meter;

// Rounds of SIGKILL, until a tree of processes is gone.
typedef struct {
  Micros since, next;
} Killing;

typedef enum { QUEUED, RUNNING, DONE } State;

typedef struct Step {
  struct Step *next;
  uint32_t number;
  Work work;    // its pointers hold only while the step begins, or for a shell step until it is done
  Bytes frame;  // what they point into then
  State state;
  bool forgotten, from_earlier_host;
  uint32_t end_request;

  pid_t pid;  // 0 once it is reaped
  int report, input;
  unsigned stops;
  Stream streams[2];
  bool muted;  // the output so far is not, or not yet, the step's own
  Feed feed;
  uint64_t typed;
  Content content;
  Meter meter;
  Killing killing;

  Failure failure;
  int status;  // as from wait()
  bool timed_out, stalled, shell_ended;
} Step;

// step.c. The list is in the order of the numbers.
extern Step *steps;
extern uint32_t high_water;
Step *step_find(uint32_t number);
void step_start(const Request *request);
void step_finish(Step *step);
// Finishes with `errno` as the cause.
void step_fail(Step *step, Stage stage);
// Kills what still runs of it, and frees it afterwards.
void step_forget(Step *step);
void steps_advance(void);
void steps_watch(void);
void steps_reap(void);
static inline bool is_command(const Step *step) { return step->work.kind <= TERMINAL; }

// output.c
// Makes the output pipes, and gives the ends that the process gets as its descriptors 1 and 2.
bool output_open(Step *step, int theirs[2]);
// Takes what is in the pipes now. Whatever is written to them later is read and dropped, for ever.
void output_close(Step *step);
void output_put(Bytes *reply, const Step *step, const uint64_t offsets[2]);
void output_serve(const Request *request);
void output_drop_waiters(void);
void output_watch(void);

// input.c
// Makes the stdin pipe, or opens /dev/null for a step without input. Gives the process's end, or -1.
int input_open(Step *step);
void input_serve_feed(const Request *request);
void input_serve_type(const Request *request);
void input_advance(Step *step);
void input_watch(Step *step);
void input_close(Step *step);
// Whether the process has read all that has come, while the host still owes more.
bool input_is_late(const Step *step);

// command.c
void command_begin(Step *step, const Request *request);
void command_signal(Step *step);
void command_kill_all(Step *step);
void command_resize(const Request *request);
// Begins to kill the step's processes. The step finishes when they are gone.
void command_abort(Step *step);
void command_advance(Step *step);
void command_exited(Step *step, int status);
// Whether a round of killing is due. If so, it plans the next.
bool killing_is_due(Killing *killing);
bool killing_is_overdue(const Killing *killing);

// shell.c
extern pid_t shell_pid;
void shell_advance(void);
void shell_watch(void);
void shell_reaped(pid_t pid, int status);
void shell_stopped(pid_t pid);

// files.c
void file_begin(Step *step);
bool is_file_helper(pid_t pid);
void file_stopped(Step *step);
void file_exited(Step *step, int status);
void file_serve_content(const Request *request);
void file_watch(Step *step);
void file_close_content(Step *step);

// meter.c
extern uint32_t milli_cpus;
void meter_start(Step *step);
// Gives the step its whole time limit from now. A set-up gets some seconds, however short that is.
void meter_restart_clock(Step *step, bool is_setting_up);
// Leaves out what a process that the step takes over has used before.
void meter_discount(Step *step, pid_t pid);
// Charges a process that has ended. `cpu_wait` had to be read before it was reaped.
void meter_charge(Step *step, const struct rusage *usage, Micros cpu_wait);
void meter_stop(Step *step);
// Aborts the steps that are over a limit.
void meter_advance(void);
void meter_watch(void);
