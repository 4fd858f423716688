// Follows one run from its order until the last of its processes is gone.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "warden.h"

#define KILL_AGAIN (20 * MILLISECOND)
// If the forker has not swept up by then, the whole cell is killed.
#define SWEEP_MAX (10 * SECOND)

static void keep(Stream *stream, const char *data, size_t size, uint64_t bytes_max) {
  uint64_t tail = bytes_max / 2, head = bytes_max - tail;
  while (size > 0 && (stream->size < head || tail > 0)) {
    uint64_t at = stream->size < head ? stream->size : head + (stream->size - head) % tail;
    size_t count = LEAST(size, (stream->size < head ? head : bytes_max) - at);
    memcpy(stream->kept + at, data, count);
    data += count;
    size -= count;
    stream->size += count;
  }
  stream->size += size;
}

static bool drain(Stream *stream, uint64_t bytes_max) {
  static char piece[1 << 16];
  long count = read(stream->fd, piece, sizeof piece);
  if (count > 0) keep(stream, piece, count, bytes_max);
  return count > 0;
}

static uint64_t take_events(int fd) {
  uint64_t count = 0;
  if (poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 1) must(read(fd, &count, sizeof count), "eventfd");
  return count;
}

// How often the cell ran out at its own limit. Under v1 its eventfd also counts each time that a cgroup above did.
static int64_t limit_hits(void) {
  static int64_t hits;
  if (cell.own_ooms < 0) return read_counter(cell.oom, "\noom ");
  hits += take_events(cell.own_ooms);
  return hits -= take_events(cell.ooms_above);
}

void watch_run(const Limits *limits, int daemon, Ending *ending) {
  // Open for writing too, so that neither ever reads as ended.
  Stream *streams = ending->streams;
  streams[0].fd = must(open(DESK "/stdout", O_RDWR | O_NONBLOCK), "stdout");
  streams[1].fd = must(open(DESK "/stderr", O_RDWR | O_NONBLOCK), "stderr");
  int64_t kills_before = read_counter(cell.oom, "oom_kill "), hits_before = limit_hits();
  Meter meter;
  meter_start(&meter);
  ending->forker_is_gone = write(cell.orders, "", 1) != 1;

  Micros ended = 0, due = meter_due(&meter, limits);
  for (bool is_swept = false; !is_swept && !ending->forker_is_gone;) {
    struct pollfd watched[] = {
        {streams[0].fd, POLLIN, 0}, {streams[1].fd, POLLIN, 0}, {cell.reports, POLLIN, 0}, {daemon, POLLRDHUP, 0}};
    must(poll(watched, 4, MOST(due - now() + MILLISECOND - 1, 0) / MILLISECOND), "poll");
    if (watched[3].revents) exit(0);
    for (int index = 0; index < 2; index++) {
      if (watched[index].revents) drain(&streams[index], limits->output_bytes_max);
    }
    if (watched[2].revents) {
      Report report;
      ending->forker_is_gone = read(cell.reports, &report, sizeof report) != sizeof report;
      if (ending->forker_is_gone) break;
      is_swept = report.kind == SWEPT;
      if (is_swept || ended) continue;
      ended = now();
      ending->status = report.value;
      if (report.kind != ENDED) ending->verdict = report.kind == MISSING ? NO_PROGRAM : BROKEN;
    } else if (now() >= due) {
      Verdict verdict = ended ? RAN : meter_sample(&meter, limits);
      // The program may have ended while the warden was being kept waiting.
      if (verdict != RAN && poll(&watched[2], 1, 0) == 0) {
        ending->verdict = verdict;
        ended = now();
        ending->status = SIGKILL;
      }
      if (ended) kill_programs();
      due = ended ? now() + KILL_AGAIN : meter_due(&meter, limits);
      ending->forker_is_gone = ended && now() > ended + SWEEP_MAX;
    }
  }

  if (ending->forker_is_gone) {
    // The end of PID 1 waits for that of all the others.
    kill(cell.forker, SIGKILL);
    waitpid(cell.forker, NULL, 0);
    if (!ended) *ending = (Ending){.verdict = BROKEN, .forker_is_gone = true, .streams = {streams[0], streams[1]}};
  }
  for (int index = 0; index < 2; index++) {
    while (drain(&streams[index], limits->output_bytes_max)) continue;
    close(streams[index].fd);
  }
  ending->duration = (ended ? ended : now()) - meter.started;
  ending->cpu = cell_cpu() - meter.cpu_at_start;
  ending->cpu_wait = LEAST(meter.starved, ending->duration);
  ending->kills = read_counter(cell.oom, "oom_kill ") - kills_before;
  int64_t hits = limit_hits() - hits_before;
  ending->limit_hits = MOST(hits, 0);
}
