// Carries bytes from the host to a process. Every chunk names its offset, so one that comes twice counts
// once.
#include <sys/ioctl.h>
#include <unistd.h>

#include "channel.h"
#include "step.h"

#define END_OF_FILE_KEY "\x04"

int input_open(Step *step) {
  int ends[2];
  if (!(step->work.flags & (HAS_STDIN | KEEPS_STDIN))) return dup(descriptors.null);
  if (!make_pipe(ends, 1)) return -1;
  step->input = ends[1];
  return ends[0];
}

// The part of a request's data that lies at or after `count`.
static Span new_part(const Request *request, uint64_t count) {
  uint64_t offset = request->offsets[0];
  if (offset > count || count - offset >= request->data.size) return (Span){"", 0};
  return (Span){request->data.data + (count - offset), request->data.size - (count - offset)};
}

static void answer_feed(Feed *feed, bool wants_more) {
  if (!feed->request) return;
  Bytes body = {0};
  put_u64(&body, feed->received);
  put_u8(&body, wants_more);
  reply(&feed->request, &body);
}

static bool is_fed(const Step *step) {
  return step->feed.received == step->work.input_size && step->feed.waiting.size == 0;
}

void input_close(Step *step) {
  shut(&step->input);
  bytes_free(&step->feed.waiting);
  step->feed.received = step->work.input_size;
  answer_feed(&step->feed, false);
}

void input_serve_feed(const Request *request) {
  Step *step = step_find(request->number);
  if (!step) {
    answer_feed(&(Feed){.request = request->id}, false);
    return;
  }
  Feed *feed = &step->feed;
  Span part = new_part(request, feed->received);
  part.size = MIN(part.size, step->work.input_size - feed->received);
  bytes_add(&feed->waiting, part.data, part.size);
  feed->received += part.size;
  feed->request = request->id;
  if (feed->waiting.size == 0) answer_feed(feed, !is_fed(step));
}

void input_serve_type(const Request *request) {
  Step *step = step_find(request->number);
  uint64_t count = request->offsets[0] + request->data.size;
  // Keys for a terminal that has ended are taken and dropped, so that nobody sends them again for ever.
  if (step && step->work.kind == TERMINAL && step->input >= 0) {
    Span part = new_part(request, step->typed);
    ssize_t written = part.size ? write(step->input, part.data, part.size) : 0;
    if (written > 0) step->typed += written;
    count = step->typed;
  }
  Bytes body = {0};
  put_u64(&body, count);
  reply(&(uint32_t){request->id}, &body);
}

// The step whose process gets this step's bytes, or NULL if it is gone.
static Step *receiver_of(Step *step) {
  if (step->work.kind != INPUT) return step;
  Step *target = step_find(step->work.target);
  return target && (target->work.kind == EXEC || target->work.kind == TERMINAL) ? target : NULL;
}

// A process gets its own stdin first, and then its `input` steps in order.
static bool has_turn(const Step *step, const Step *receiver) {
  if (step == receiver) return true;
  for (const Step *other = steps; other != step; other = other->next) {
    if (other->state == RUNNING && other->work.kind == INPUT && other->work.target == receiver->number)
      return false;
  }
  return is_fed(receiver);
}

void input_advance(Step *step) {
  Step *receiver = receiver_of(step);
  if (!receiver || receiver->input < 0) {
    if (step->work.kind == INPUT) step_finish(step);
    return;
  }
  if (!has_turn(step, receiver)) return;
  if (!bytes_flush(&step->feed.waiting, receiver->input)) {
    input_close(receiver);
    wake_at(0);
    return;
  }
  if (step->feed.waiting.size == 0) answer_feed(&step->feed, !is_fed(step));
  if (!is_fed(step)) return;
  if (!(step->work.flags & KEEPS_STDIN)) {
    if (receiver->work.kind != TERMINAL) input_close(receiver);
    else if (step != receiver) write_all(receiver->input, END_OF_FILE_KEY, 1);
  }
  if (step != receiver) step_finish(step);
}

void input_watch(Step *step) {
  if (step->feed.waiting.size == 0) return;
  Step *receiver = receiver_of(step);
  if (receiver && has_turn(step, receiver)) watch(receiver->input, POLLOUT, NULL, NULL);
}

bool input_is_late(const Step *step) {
  int unread = 0;
  if (step->input < 0 || step->feed.waiting.size > 0 || is_fed(step)) return false;
  return ioctl(step->input, FIONREAD, &unread) == 0 && unread == 0;
}
