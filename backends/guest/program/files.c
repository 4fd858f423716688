// File steps. Each runs in a helper process, so that no file can hold up the guest, and needs nothing from
// the image.
#include <errno.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "channel.h"
#include "file_calls.h"
#include "launch.h"

// A workload that stops a helper this often is doing so in a loop.
#define STOPS_MAX 1000

void file_begin(Step *step) {
  Kind kind = step->work.kind;
  int fds[4] = {-1, -1, -1, -1}, ends[2];
  bool ready = true;
  meter_start(step);
  if (kind == WRITE) {
    ready = (fds[0] = input_open(step)) >= 0;
  } else if (kind != REMOVE && (ready = make_pipe(ends, 0))) {
    step->content.fd = ends[0];
    fds[1] = ends[1];
  }
  // Written pages must count against the sandbox's memory. The other calls stay outside its cgroups, where a
  // workload that has used up its share cannot slow them.
  if (!ready || (step->pid = fork_child(fds, kind == WRITE, &step->report)) < 0) step_fail(step, NO_PROCESS);
  else if (step->pid == 0) run_file_call(&step->work);
}

bool is_file_helper(pid_t pid) {
  for (Step *step = steps; step; step = step->next) {
    if (step->pid == pid) return !is_command(step);
  }
  return false;
}

void file_stopped(Step *step) { kill(step->pid, ++step->stops > STOPS_MAX ? SIGKILL : SIGCONT); }

void file_exited(Step *step, int status) {
  step->status = status;
  step->failure = read_report(&step->report);
  if (status != 0 && step->failure.stage == NO_FAILURE) step->failure.stage = HELPER_KILLED;
  step_finish(step);
}

// An empty chunk is the end.
static void answer(Content *content) {
  Bytes body = {0};
  put_span(&body, (Span){content->chunk.data, content->chunk.size});
  reply(&content->request, &body);
}

static void fill(void *context) {
  Content *content = context;
  Bytes *chunk = &content->chunk;
  while (content->fd >= 0 && chunk->size < PIECE_BYTES_MAX) {
    size_t room = MIN(PIECE_BYTES_MAX - chunk->size, 64 << 10);
    ssize_t count = read(content->fd, bytes_room(chunk, room), room);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) break;
    if (count > 0) chunk->size += count;
    else shut(&content->fd);
  }
  if (chunk->size > 0 || content->fd < 0) answer(content);
}

void file_serve_content(const Request *request) {
  Step *step = step_find(request->number);
  Content *content = step ? &step->content : &(Content){.fd = -1};
  content->request = request->id;
  // The host asks for the next chunk, or after a reconnect for the same one.
  if (request->offsets[0] == content->offset + content->chunk.size) {
    content->offset = request->offsets[0];
    bytes_free(&content->chunk);
  }
  fill(content);
}

void file_watch(Step *step) {
  if (step->content.request) watch(step->content.fd, POLLIN, fill, &step->content);
}

void file_close_content(Step *step) {
  shut(&step->content.fd);
  bytes_free(&step->content.chunk);
  if (step->content.request) answer(&step->content);
}
