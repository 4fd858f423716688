#include "loop.h"

#include <errno.h>
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

Descriptors descriptors = {
    .channel = -1, .oom = -1, .cpu = -1, .user_cpu = -1, .memory = -1, .shortage = -1, .stall = -1};

typedef struct {
  void (*ready)(void *);
  void *context;
} Callback;

static Bytes polls, callbacks;
// All on CLOCK_MONOTONIC. `stopped_at` is 0 while the sandbox's clock runs.
static Micros wake_time = INT64_MAX, stopped_at, time_stopped;

Micros real_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

Micros now(void) { return (stopped_at ? stopped_at : real_now()) - time_stopped; }

void set_clock(bool stopped) {
  if (stopped == (stopped_at != 0)) return;
  if (!stopped) time_stopped += real_now() - stopped_at;
  stopped_at = stopped ? real_now() : 0;
}

void watch(int fd, short events, void (*ready)(void *), void *context) {
  if (fd < 0) return;
  bytes_add(&polls, &(struct pollfd){.fd = fd, .events = events}, sizeof(struct pollfd));
  bytes_add(&callbacks, &(Callback){ready, context}, sizeof(Callback));
}

void wake_at_real(Micros time) { wake_time = MIN(wake_time, time); }

void wake_at(Micros time) {
  if (time != INT64_MAX && (!stopped_at || time <= now())) wake_at_real(time + time_stopped);
}

void loop_wait(void) {
  struct pollfd *list = (struct pollfd *)polls.data;
  size_t count = polls.size / sizeof *list;
  Micros delay = wake_time - real_now();
  if (delay < 0) delay = 0;
  struct timespec timeout = {delay / SECOND, delay % SECOND * 1000};
  if (ppoll(list, count, wake_time == INT64_MAX ? NULL : &timeout, NULL) < 0 && errno != EINTR) die("poll");
  wake_time = INT64_MAX;
  for (size_t index = 0; index < count; index++) {
    Callback *callback = (Callback *)callbacks.data + index;
    if (list[index].revents && callback->ready) callback->ready(callback->context);
  }
  polls.size = callbacks.size = 0;
}

void shut(int *fd) {
  if (*fd >= 0) close(*fd);
  *fd = -1;
}

bool make_pipe(int ends[2], int ours) {
  if (pipe2(ends, O_CLOEXEC) < 0) return false;
  if (ends[1] >= descriptors.ceiling) {
    shut(&ends[0]);
    shut(&ends[1]);
    errno = EMFILE;
    return false;
  }
  fcntl(ends[ours], F_SETFL, O_NONBLOCK);
  return true;
}

bool write_all(int fd, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    ssize_t count = write(fd, (const char *)data + done, size - done);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) done += count;
  }
  return true;
}
