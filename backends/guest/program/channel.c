// A request may be sent again after a reconnect without harm, so nothing is owed to a connection that has
// closed.
#include "channel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "file_calls.h"
#include "launch.h"
#include "paging.h"
#include "ports.h"
#include "step.h"

typedef struct {
  int fd;
  Bytes in, out;
} Connection;

typedef enum { WELCOME, OTHER_INCARNATION, REPLACED, OTHER_VERSION } Verdict;

// A newcomer takes the host's place only once its hello is accepted.
static Connection host = {.fd = -1}, newcomer = {.fd = -1};
static uint64_t incarnation;
// Counts the clients that have taken over. 0 until the first hello.
static uint32_t session;
// The host's secrets, kept for its successor.
static Bytes memo;

static void hang_up(Connection *connection) {
  shut(&connection->fd);
  bytes_free(&connection->in);
  bytes_free(&connection->out);
  if (connection != &host) return;
  for (Step *step = steps; step; step = step->next) {
    step->end_request = step->feed.request = step->content.request = 0;
  }
  output_drop_waiters();
  ports_drop_waiters();
}

static void send_to(Connection *connection, uint32_t id, const Bytes *body) {
  put_u32(&connection->out, 4 + body->size);
  put_u32(&connection->out, id);
  bytes_add(&connection->out, body->data, body->size);
}

void reply(uint32_t *id, Bytes *body) {
  if (*id != 0 && host.fd >= 0) send_to(&host, *id, body);
  *id = 0;
  bytes_free(body);
}

bool channel_has_host(void) { return host.fd >= 0; }

bool channel_has_room(void) { return host.out.size < 2 * PIECE_BYTES_MAX; }

static bool asks_revision(const Hello *hello) {
  return hello->kept.size > 0 && !memcmp(hello->kept.data, &(uint32_t){ASKS_REVISION}, sizeof(uint32_t));
}

static Verdict judge(const Hello *hello) {
  if (hello->version != PROTOCOL_VERSION) return OTHER_VERSION;
  if (session == 0) return hello->mode == FRESH ? WELCOME : OTHER_INCARNATION;
  if (hello->incarnation != incarnation) return OTHER_INCARNATION;
  return hello->mode == RESUME && hello->session != session ? REPLACED : WELCOME;
}

static void take_over(const Hello *hello) {
  if (session++ == 0) {
    incarnation = hello->incarnation;
    milli_cpus = hello->milli_cpus;
    // No workload has run yet. If this fails, a probe or the first command says so.
    make_folders(hello->workdir, 0, 0);
  }
  for (Step *step = steps; step; step = step->next) {
    bool kept = false;
    for (size_t at = 0; at < hello->kept.size; at += 4) {
      uint32_t number;
      memcpy(&number, hello->kept.data + at, sizeof number);
      kept |= number == step->number || (number == (step->number | IF_BEGUN) && step->state != QUEUED);
    }
    step->from_earlier_host = true;
    if (!kept) step_forget(step);
  }
}

static void greet(const Request *request) {
  Verdict verdict = judge(&request->hello);
  Bytes body = {0};
  put_u32(&body, PROTOCOL_VERSION);
  put_u8(&body, verdict);
  if (verdict == WELCOME) {
    hang_up(&host);
    if (request->hello.mode != RESUME) take_over(&request->hello);
    put_u32(&body, session);
    put_u32(&body, high_water);
    put_span(&body, (Span){memo.data, memo.size});
    if (asks_revision(&request->hello)) put_u32(&body, REVISION);
    host.fd = newcomer.fd;
    newcomer.fd = -1;
    send_to(&host, request->id, &body);
  } else {
    send_to(&newcomer, request->id, &body);
    bytes_flush(&newcomer.out, newcomer.fd);
  }
  bytes_free(&body);
  hang_up(&newcomer);
}

static void serve_probe(Request *request) {
  // Once a step has begun, a workload could stop the child that the probe waits for.
  Failure failure =
      high_water == 0 ? probe_launch(request->work.user, request->work.path) : (Failure){NO_PROCESS, EBUSY};
  Bytes body = {0};
  put_u8(&body, failure.stage);
  put_u32(&body, failure.error);
  reply(&request->id, &body);
}

static void serve(Request *request) {
  Step *step;
  switch (request->type) {
    case START:
      step_start(request);
      return;
    case FEED:
      input_serve_feed(request);
      return;
    case TYPE:
      input_serve_type(request);
      return;
    case OUTPUT:
      output_serve(request);
      return;
    case CONTENT:
      file_serve_content(request);
      return;
    case PROBE:
      serve_probe(request);
      return;
    case PORT_OPEN ... PORT_OWNER:
      ports_serve(request);
      return;
    case MEMO:
      bytes_free(&memo);
      bytes_add(&memo, request->data.data, request->data.size);
      break;
    case FORGET:
      if ((step = step_find(request->number))) step_forget(step);
      break;
    case RESIZE:
      command_resize(request);
      break;
    case CLOCK:
      set_clock(request->stops_clock);
      // What was paged out and read back meanwhile kept no step waiting.
      paging_forget();
      break;
    case TAKEN:
      paging_taken(request->taken_mib);
      break;
  }
  reply(&request->id, &(Bytes){0});
}

// False if the connection is to be closed.
static bool receive(Connection *connection) {
  Bytes *in = &connection->in;
  long wanted = frame_size((Span){in->data, in->size}) - (long)in->size;
  size_t room = MAX(wanted, 4096);
  ssize_t count = read(connection->fd, bytes_room(in, room), room);
  if (count <= 0) return count < 0 && (errno == EAGAIN || errno == EINTR);
  in->size += count;
  for (size_t used = 0;;) {
    Span rest = {in->data + used, in->size - used};
    long size = frame_size(rest);
    if (size < 0) return false;
    if (size == 0 || (size_t)size > rest.size) {
      bytes_drop(in, used);
      return true;
    }
    Request request;
    if (!parse_request((Span){rest.data, size}, &request)) return false;
    if ((request.type == HELLO) != (connection == &newcomer)) return false;
    if (request.type == HELLO) {
      greet(&request);
      return true;
    }
    serve(&request);
    used += size;
  }
}

static void on_readable(void *context) {
  Connection *connection = context;
  if (connection->fd >= 0 && !receive(connection)) hang_up(connection);
}

static void on_caller(void *unused) {
  (void)unused;
  int fd = accept4(descriptors.channel, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
  if (fd < 0) return;
  hang_up(&newcomer);
  newcomer.fd = fd;
  on_readable(&newcomer);
}

void channel_flush(void) {
  if (!bytes_flush(&host.out, host.fd)) hang_up(&host);
}

void channel_watch(void) {
  // A host that does not read its answers gets to ask nothing more.
  bool listens = host.out.size < FRAME_BYTES_MAX;
  watch(host.fd, (listens ? POLLIN : 0) | (host.out.size ? POLLOUT : 0), listens ? on_readable : NULL, &host);
  watch(newcomer.fd, POLLIN, on_readable, &newcomer);
  watch(descriptors.channel, POLLIN, on_caller, NULL);
}
