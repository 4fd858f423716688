// The event loop. Each turn, every module says afresh what it waits for. Nothing in the guest may block.
#pragma once
#include <poll.h>

#include "bytes.h"

// Microseconds on a clock, or a length of time.
typedef int64_t Micros;
#define MILLISECOND ((Micros)1000)
#define SECOND ((Micros)1000000)

// What the backend handed over, and what the guest opened before any workload could remove it. Absent: -1.
typedef struct {
  int channel, oom, cpu, user_cpu, memory, shortage, stall, null, proc;
  int joins[8], join_count;
  // The guest makes no pipe for a step at or above this, so it always has descriptors for itself.
  int ceiling;
} Descriptors;
extern Descriptors descriptors;

// CLOCK_MONOTONIC.
Micros real_now(void);
// The sandbox's own clock, which stands still while it is paused.
Micros now(void);
void set_clock(bool stopped);

// `ready` may be called in vain. Without one, the event only starts the next turn. Ignores an `fd` of -1.
void watch(int fd, short events, void (*ready)(void *), void *context);
void wake_at(Micros time);
void wake_at_real(Micros time);
// Waits for the first of this turn's events, and calls back.
void loop_wait(void);

// Closes `*fd` unless it is -1, and sets it to that.
void shut(int *fd);
// A pipe whose end `ours` (0 or 1) does not block.
bool make_pipe(int ends[2], int ours);
// Blocks, so it is for child processes only.
bool write_all(int fd, const void *data, size_t size);
