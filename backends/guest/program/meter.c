// Measures steps and holds them to their limits.
//
// Time in which the node kept the sandbox from a core is not charged to a time limit. At uneven moments the
// guest counts the sandbox's runnable threads. Capped by its quota, they add up to the CPU that it would have
// used on an idle node, and its cgroup says what it did use. A workload that competes with itself, or runs
// into its quota, uses all that it could have, and so earns nothing.
//
// On a node whose cores are all taken, threads also sleep on kernel locks whose holders are starved. That
// time is not charged either. But a workload can put itself in such a sleep, so it can only buy time with it,
// never `stalled`.
//
// Nor is time charged that the sandbox spends in the kernel, or waiting for a disk, while the node pages it.
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "paging.h"
#include "processes.h"

#define SAMPLES_PER_LIMIT 20
#define INTERVAL_MIN (5 * MILLISECOND)
#define INTERVAL_MAX (500 * MILLISECOND)
// A smaller shortfall than this is within the error of sampling.
#define FAIR_SHARE 0.9
// A starved command may run over by the larger of these. They are generous because an endless loop that ends
// as `stalled` goes unpunished.
#define ALLOWANCE_LIMITS 19
#ifndef ALLOWANCE_MIN
#define ALLOWANCE_MIN (300 * SECOND)
#endif
#define SET_UP_LIMIT_MIN (10 * SECOND)
// Sampling takes at most one part in this many of a core, however many threads there are.
#define SAMPLING_RATIO 10

uint32_t milli_cpus;
static Micros not_before;
static double jitter = 1;

// The number after `key`, or at the start if there is no key. -1 if there is none.
static int64_t read_counter(int fd, const char *key, bool *keyed) {
  char text[1024];
  ssize_t count = fd < 0 ? -1 : pread(fd, text, sizeof text - 1, 0);
  if (count <= 0) return -1;
  text[count] = '\0';
  char *found = strstr(text, key);
  *keyed = found != NULL;
  return strtoll(found ? found + strlen(key) : text, NULL, 10);
}

static uint64_t oom_kills(void) {
  bool keyed = false;
  int64_t count = read_counter(descriptors.oom, "oom_kill ", &keyed);
  return keyed ? count : 0;
}

// v2 gives microseconds after a key, and v1 bare nanoseconds.
static Micros read_cpu(int fd, const char *key) {
  bool keyed = false;
  int64_t count = read_counter(fd, key, &keyed);
  return count < 0 ? 0 : keyed ? count : count / 1000;
}

static Micros group_cpu(void) { return read_cpu(descriptors.cpu, "usage_usec "); }
static Micros user_cpu(void) { return read_cpu(descriptors.user_cpu, "user_usec "); }

static bool is_limited(const Step *step) { return step->work.timeout_us || step->work.cpu_timeout_us; }

static bool is_only_limited(const Step *step) {
  for (const Step *other = steps; other; other = other->next) {
    if (other != step && other->state == RUNNING && is_limited(other)) return false;
  }
  return is_limited(step);
}

void meter_start(Step *step) {
  Meter *meter = &step->meter;
  meter->oom_kills_before = oom_kills();
  meter->group_at_start = group_cpu();
  meter->started = now();
}

void meter_restart_clock(Step *step, bool is_setting_up) {
  Clock *clock = &step->meter.clock;
  *clock = (Clock){.group_cpu = group_cpu(), .user_cpu = user_cpu(), .guest_wait = cpu_wait_of(1)};
  clock->stall_before = machine_stall().told;
  if (is_only_limited(step)) paging_forget();
  clock->since = clock->sampled = now();
  step->meter.is_setting_up = is_setting_up;
}

void meter_discount(Step *step, pid_t pid) {
  Usage usage;
  if (usage_of(pid, &usage)) step->meter.past_cpu -= usage.cpu;
  step->meter.past_cpu_wait -= cpu_wait_of(pid);
}

void meter_charge(Step *step, const struct rusage *usage, Micros cpu_wait) {
  step->meter.past_cpu += (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SECOND;
  step->meter.past_cpu += usage->ru_utime.tv_usec + usage->ru_stime.tv_usec;
  step->meter.past_cpu_wait += cpu_wait;
}

// Folds in the latest sample of the step's live processes.
static void settle(Meter *meter, Micros group_now) {
  meter->group_cpu = MAX(group_now - meter->group_at_start, 0);
  Micros cpu = meter->past_cpu + meter->live_cpu;
  // A shell that reaps a job of an earlier step is credited with all of that job's time.
  if (descriptors.cpu >= 0) cpu = MIN(cpu, meter->group_cpu);
  meter->cpu = MAX(meter->cpu, cpu);
  meter->cpu_wait = MAX(meter->cpu_wait, meter->past_cpu_wait + meter->live_cpu_wait);
  meter->live_cpu = meter->live_cpu_wait = 0;
}

static void measure_own(pid_t pid, void *context) {
  Step *step = context;
  Usage usage;
  if (mark_of(pid) != step_mark(step) || !usage_of(pid, &usage)) return;
  step->meter.live_cpu += usage.cpu;
  count_threads(pid, &usage, &(Census){0}, &step->meter.live_cpu_wait);
}

void meter_stop(Step *step) {
  Meter *meter = &step->meter;
  if (!meter->started) return;
  meter->ended = now();
  meter->oom_kills_after = oom_kills();
  if (is_command(step)) each_process(measure_own, step);
  settle(meter, group_cpu());
}

typedef struct {
  Micros time, group_cpu, user_cpu, guest_wait;
  Census threads;
  Paging paging;
  double cores_wanted, cores_free;
  Stall stall;
  bool is_joining;  // a new process is waiting for the kernel's cgroup lock, which all sandboxes share
} Sample;

static void measure_any(pid_t pid, void *context) {
  Sample *sample = context;
  Mark mark = mark_of(pid);
  Step *step = running_step_marked(mark);
  Usage usage;
  if (!usage_of(pid, &usage)) return;
  if (step) step->meter.live_cpu += usage.cpu;
  // A command's process is marked as soon as it has joined.
  if (mark == 0 && usage.state == 'D') sample->is_joining |= !is_file_helper(pid);
  count_threads(pid, &usage, &sample->threads, step ? &step->meter.live_cpu_wait : NULL);
}

static unsigned core_count(void) {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : CPU_SETSIZE;
}

// Only the workload's own code counts as progress here, so this covers any wait for a core too.
static void note_paging(Clock *clock, const Sample *sample, Micros span, Micros used) {
  Micros user = MIN(sample->user_cpu - clock->user_cpu, used);
  clock->paging_cpu += used - user;
  if (sample->threads.blocked > 0) clock->held_up += span;
  else clock->held_up += MAX(span - (Micros)(user / sample->cores_wanted), 0);
}

// Even a workload that is asleep may be waiting for the guest or the kernel, which stood still too.
static void note_stall(Meter *meter, const Sample *sample) {
  Clock *clock = &meter->clock;
  Micros elapsed = MAX(sample->time - clock->since, 1);
  clock->stall = MIN(MAX(sample->stall.told - clock->stall_before + sample->stall.expected, 0), elapsed);
  // A machine waits for a core only while it has something to run.
  clock->stall_cpu = meter->cpu * MIN(1, (double)clock->stall / MAX(clock->runnable, 1));
}

static void note_demand(Step *step, const Sample *sample, Micros span, Micros used) {
  Clock *clock = &step->meter.clock;
  Micros demand = sample->cores_wanted * span;
  // Threads that share one core while others are free have pinned themselves to it.
  if (sample->cores_free >= sample->cores_wanted) demand = MIN(demand, MAX(span, used));
  clock->demand += demand;
  clock->used += MAX(used, 0);
  if (sample->cores_wanted > 0) clock->runnable += span;
  else if (sample->is_joining || input_is_late(step)) clock->held_up += span;
  else if (sample->threads.blocked > 0 && sample->cores_free <= 0) clock->blocked += span;
  // The command may have been waiting for the guest to empty or fill a pipe.
  else clock->held_up += MIN(span, MAX(sample->guest_wait - clock->guest_wait, 0));
}

static void advance_clock(Step *step, const Sample *sample) {
  Clock *clock = &step->meter.clock;
  Micros span = sample->time - clock->sampled, used = sample->group_cpu - clock->group_cpu;
  bool has_work = sample->threads.runnable + sample->threads.blocked > 0;
  if (sample->paging == PAGING_NOW && has_work) note_paging(clock, sample, span, used);
  else if (sample->paging == PAGING_LATELY) clock->blocked += span;
  else note_demand(step, sample, span, used);
  note_stall(&step->meter, sample);
  clock->sampled = sample->time;
  clock->user_cpu = sample->user_cpu;
  clock->group_cpu = sample->group_cpu;
  clock->guest_wait = sample->guest_wait;
  Micros starved = clock->held_up + clock->blocked;
  if (descriptors.cpu >= 0 && clock->used < FAIR_SHARE * clock->demand) {
    starved += clock->runnable * (1 - (double)clock->used / clock->demand);
  }
  // Those spans have their share of the machine's waits in them.
  clock->starved = clock->stall + starved * (1 - (double)clock->stall / MAX(sample->time - clock->since, 1));
}

static Micros time_limit(const Step *step) {
  return MAX((Micros)step->work.timeout_us, step->meter.is_setting_up ? SET_UP_LIMIT_MIN : 0);
}

static Micros time_left(const Step *step) {
  const Clock *clock = &step->meter.clock;
  Micros allowance = MAX(ALLOWANCE_LIMITS * time_limit(step), ALLOWANCE_MIN);
  return time_limit(step) + MIN(clock->starved, allowance) - (clock->sampled - clock->since);
}

static Micros cpu_excused(const Clock *clock) { return clock->paging_cpu + clock->stall_cpu; }

static Micros cpu_left(const Step *step) {
  Micros limit = step->work.cpu_timeout_us;
  // A machine's wait for a core shows as CPU time, so it gets the allowance of any other such wait.
  Micros allowance = MAX(ALLOWANCE_LIMITS * limit, descriptors.stall >= 0 ? ALLOWANCE_MIN : 0);
  return limit + MIN(cpu_excused(&step->meter.clock), allowance) - step->meter.cpu;
}

static void enforce(Step *step) {
  const Clock *clock = &step->meter.clock;
  bool over_cpu = step->work.cpu_timeout_us && cpu_left(step) <= 0;
  if (!over_cpu && !(step->work.timeout_us && time_left(step) <= 0)) return;
  step->timed_out = true;
  bool had_its_time = clock->sampled - clock->since - clock->starved >= time_limit(step);
  if (over_cpu) step->stalled = step->meter.cpu - cpu_excused(clock) < (Micros)step->work.cpu_timeout_us;
  else step->stalled = !had_its_time && clock->blocked < clock->starved / 2;
  command_abort(step);
}

static bool is_metered(const Step *step) {
  return step->state == RUNNING && is_command(step) && !step->killing.since;
}

static Micros sample_due(const Step *step) {
  const Work *work = &step->work;
  if (!is_metered(step) || !is_limited(step)) return INT64_MAX;
  Micros interval = INTERVAL_MAX;
  if (work->timeout_us) interval = MIN(interval, (Micros)work->timeout_us / SAMPLES_PER_LIMIT);
  interval = MAX(interval * jitter, INTERVAL_MIN);
  if (work->timeout_us) interval = MIN(interval, MAX(time_left(step), MILLISECOND));
  if (work->cpu_timeout_us) {
    Micros soonest = cpu_left(step) * 1000 / MAX(milli_cpus, 1000);
    interval = MIN(interval, MAX(soonest, INTERVAL_MIN));
  }
  return MAX(step->meter.clock.sampled + interval, not_before);
}

static Micros own_cpu(void) {
  struct timespec time;
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

static void take_sample(void) {
  Micros cpu_before = own_cpu();
  Sample sample = {.time = now(), .group_cpu = group_cpu(), .guest_wait = cpu_wait_of(1)};
  sample.user_cpu = user_cpu();
  unsigned cores = core_count();
  each_process(measure_any, &sample);
  sample.stall = machine_stall();
  sample.paging = paging_look(sample.threads.blocked > 0);
  sample.cores_wanted = MIN(MIN(sample.threads.runnable, cores), milli_cpus / 1000.0);
  // What the rest of the node leaves. The count includes the sandbox's own threads, and the guest.
  sample.cores_free = (double)cores + sample.threads.runnable + 1 - runnable_on_node();
  for (Step *step = steps; step; step = step->next) {
    if (step->state != RUNNING || !is_command(step)) continue;
    settle(&step->meter, sample.group_cpu);
    if (!is_metered(step)) continue;
    advance_clock(step, &sample);
    enforce(step);
  }
  not_before = sample.time + SAMPLING_RATIO * (own_cpu() - cpu_before);
  // The last digits of the clock are as good as random here, and keep the samples out of step with any
  // rhythm.
  jitter = 0.5 + now() % 101 / 100.0;
}

static Micros next_sample(void) {
  Micros due = INT64_MAX;
  for (Step *step = steps; step; step = step->next) {
    Micros own = sample_due(step);
    due = MIN(due, own);
  }
  return due;
}

void meter_advance(void) {
  if (next_sample() <= now()) take_sample();
}

void meter_watch(void) { wake_at(next_sample()); }
