// Reads what commands write, whether or not a host is there, and hands it out by offset.
#include <errno.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "channel.h"
#include "step.h"

#define WAITERS_MAX 4096
// More than the kernel buffers for a terminal, where FIONREAD does not count it all.
#define TERMINAL_BYTES_MAX (128 << 10)

// A pipe that outlived its step. Closing it would kill the daemon that holds it, and ignoring it would stall
// it.
typedef struct Drain {
  struct Drain *next;
  int fd;
} Drain;

typedef struct Waiter {
  struct Waiter *next;
  uint32_t request, number;
  uint64_t offsets[2];
  Micros deadline;  // in real time: a paused sandbox is read from too
} Waiter;

static Drain *drains;
static Waiter *waiters;
static unsigned waiter_count;

// Reads once, into `capture` if there is one. Closes `*fd` at its end. Returns the count of bytes.
static size_t pull(int *fd, Capture *capture) {
  static char chunk[32 << 10];
  if (*fd < 0) return 0;
  ssize_t count = read(*fd, chunk, sizeof chunk);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) shut(fd);
  if (count <= 0) return 0;
  if (capture) capture_add(capture, chunk, count);
  return count;
}

static void on_output(void *context) {
  Stream *stream = context;
  pull(&stream->fd, &stream->capture);
}

static void on_drain(void *context) { pull(&((Drain *)context)->fd, NULL); }

bool output_open(Step *step, int theirs[2]) {
  for (int index = 0; index < 2; index++) {
    int ends[2];
    if (index == 1 && step->work.flags & MERGES_STDERR) return (theirs[1] = dup(theirs[0])) >= 0;
    if (!make_pipe(ends, 0)) return false;
    step->streams[index].fd = ends[0];
    theirs[index] = ends[1];
  }
  return true;
}

void output_close(Step *step) {
  bool terminal = step->work.kind == TERMINAL;
  for (Stream *stream = step->streams; stream < step->streams + 2; stream++) {
    if (stream->fd < 0) continue;
    // A daemon may write without end, so this takes only about what is there now.
    int left = TERMINAL_BYTES_MAX;
    if (!terminal) ioctl(stream->fd, FIONREAD, &left);
    for (size_t count = 1; left > 0 && count > 0; left -= count) count = pull(&stream->fd, &stream->capture);
    if (terminal) shut(&stream->fd);
    if (stream->fd < 0) continue;
    Drain *drain = allocate(sizeof *drain);
    *drain = (Drain){drains, stream->fd};
    drains = drain;
    stream->fd = -1;
  }
}

void output_put(Bytes *body, const Step *step, const uint64_t offsets[2]) {
  for (int index = 0; index < 2; index++) {
    const Capture *capture = step && !step->muted ? &step->streams[index].capture : &(Capture){0};
    uint64_t offset = offsets[index];
    Span piece = capture_piece(capture, &offset, PIECE_BYTES_MAX);
    put_u64(body, capture->size);
    put_u64(body, offset);
    put_span(body, piece);
  }
}

// Answers if there is news, or no point in waiting for any.
static bool try_answer(Waiter *waiter) {
  const Step *step = step_find(waiter->number);
  bool due = !step || step->state == DONE || real_now() >= waiter->deadline;
  for (int index = 0; index < 2 && !due; index++) {
    due = !step->muted && step->streams[index].capture.size > waiter->offsets[index];
  }
  if (!due) return false;
  Bytes body = {0};
  output_put(&body, step, waiter->offsets);
  reply(&waiter->request, &body);
  return true;
}

void output_serve(const Request *request) {
  Micros deadline = waiter_count < WAITERS_MAX ? real_now() + request->wait_ms * MILLISECOND : 0;
  Waiter waiter = {
      waiters, request->id, request->number, {request->offsets[0], request->offsets[1]}, deadline};
  if (try_answer(&waiter)) return;
  waiters = allocate(sizeof waiter);
  *waiters = waiter;
  waiter_count++;
}

static void unlink_waiter(Waiter **link) {
  Waiter *waiter = *link;
  *link = waiter->next;
  free(waiter);
  waiter_count--;
}

void output_drop_waiters(void) {
  while (waiters) unlink_waiter(&waiters);
}

void output_watch(void) {
  for (Step *step = steps; step; step = step->next) {
    for (int index = 0; index < 2; index++)
      watch(step->streams[index].fd, POLLIN, on_output, &step->streams[index]);
  }
  for (Drain **link = &drains, *drain; (drain = *link);) {
    if (drain->fd < 0) {
      *link = drain->next;
      free(drain);
    } else {
      watch(drain->fd, POLLIN, on_drain, drain);
      link = &drain->next;
    }
  }
  for (Waiter **link = &waiters; *link;) {
    if (try_answer(*link)) {
      unlink_waiter(link);
    } else {
      wake_at_real((*link)->deadline);
      link = &(*link)->next;
    }
  }
}
