// Bytes are named by their offset in each direction, so any request may come twice. The guest holds none of them: it
// writes what the kernel takes, and only peeks at what it reads until the host asks for a later offset. So TCP's own
// flow control reaches the server, and a connection costs no more than its socket's two buffers.
#include "ports.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "channel.h"
#include "loop.h"

#define CONNECTIONS_MAX 256
// The kernel doubles it.
#define SOCKET_BUFFER_BYTES (128 << 10)
// A test compiles a shorter one in.
#ifndef LEASE_MS
#define LEASE_MS 60000
#endif
#define LEASE (LEASE_MS * MILLISECOND)
#define CLOSED_KEPT 4096

// In the order of STATUSES in ../ports.ts.
typedef enum { CONNECTING, OPEN, ENDED, REFUSED, RESET, UNKNOWN, FULL } Status;

typedef struct {
  uint32_t request;
  Micros deadline;  // in real time
} Wait;

typedef struct Connection {
  struct Connection *next;
  uint64_t id, sent, received;
  int fd, family;
  uint16_t port;
  Status status;  // CONNECTING, OPEN or REFUSED
  // Why it was refused, or why it takes no more bytes.
  int error;
  // The kernel reports a reset once, to a read or a write. After that it looks like a clean end.
  bool was_reset, sent_all;
  Wait reader, writer;
  Micros asked_at;
} Connection;

static Connection *connections;
static unsigned count;
// A late copy of an opening must not connect again, or a late copy of a write would say the same thing twice.
static uint64_t closed[CLOSED_KEPT];
static unsigned closed_count;
static Bytes owner;

static void tell(uint32_t *request, Status status, int error, uint64_t sent, Span data) {
  Bytes body = {0};
  put_u8(&body, status);
  put_u32(&body, error);
  put_u64(&body, sent);
  put_span(&body, data);
  reply(request, &body);
}

static void tell_only(uint32_t *request, Status status) { tell(request, status, 0, 0, (Span){0}); }

static void answer_writer(Connection *connection) {
  Status status = connection->status == OPEN && connection->error ? RESET : connection->status;
  tell(&connection->writer.request, status, connection->error, connection->sent, (Span){0});
}

static void unlink_connection(Connection *connection) {
  Connection **link = &connections;
  while (*link != connection) link = &(*link)->next;
  *link = connection->next;
  connection->next = NULL;
}

// Readers are served in the order of the list, so this makes them take turns on a full channel.
static void send_to_back(Connection *connection) {
  unlink_connection(connection);
  Connection **link = &connections;
  while (*link) link = &(*link)->next;
  *link = connection;
}

static char piece[PIECE_BYTES_MAX];

// Does nothing if there is nothing to say yet.
static void answer_reader(Connection *connection) {
  if (!connection->reader.request || !channel_has_room()) return;
  ssize_t size = recv(connection->fd, piece, sizeof piece, MSG_PEEK);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (size < 0) connection->was_reset = true, connection->error = errno;
  Status status = size > 0 ? OPEN : connection->was_reset ? RESET : ENDED;
  tell(&connection->reader.request, status, connection->error, connection->sent, (Span){piece, MAX(size, 0)});
  send_to_back(connection);
}

static void drop(Connection *connection, bool resets) {
  if (resets && connection->fd >= 0)
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
  shut(&connection->fd);
  tell_only(&connection->reader.request, UNKNOWN);
  tell_only(&connection->writer.request, UNKNOWN);
  unlink_connection(connection);
  count--;
  free(connection);
}

static void bury(uint64_t id) { closed[closed_count++ % CLOSED_KEPT] = id; }

static void close_for_good(Connection *connection, bool resets) {
  bury(connection->id);
  drop(connection, resets);
}

static bool was_closed(uint64_t id) {
  for (unsigned index = 0; index < MIN(closed_count, CLOSED_KEPT); index++) {
    if (closed[index] == id) return true;
  }
  return false;
}

// Gives 0 or the error.
static int dial(Connection *connection) {
  int fd = connection->fd = socket(connection->family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) return errno;
  if (fd >= descriptors.ceiling) return EMFILE;
  setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
  setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){SOCKET_BUFFER_BYTES}, sizeof(int));
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
  uint16_t port = htons(connection->port);
  struct sockaddr_in four = {.sin_family = AF_INET, .sin_port = port, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = port, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
  int result = connection->family == AF_INET ? connect(fd, (struct sockaddr *)&four, sizeof four)
                                             : connect(fd, (struct sockaddr *)&six, sizeof six);
  return result == 0 || errno == EINPROGRESS ? 0 : errno;
}

// Tries ::1 after 127.0.0.1. The first error is the one to report, since many kernels have no IPv6.
static void fail_to_connect(Connection *connection, int error) {
  shut(&connection->fd);
  if (connection->family == AF_INET) {
    connection->error = error;
    connection->family = AF_INET6;
    if (dial(connection) == 0) return;
    shut(&connection->fd);
  }
  connection->status = REFUSED;
}

static void finish_connecting(Connection *connection) {
  int error = 0;
  getsockopt(connection->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
  // The port is at the same place in both families' addresses.
  struct sockaddr_in6 own = {0};
  getsockname(connection->fd, (struct sockaddr *)&own, &(socklen_t){sizeof own});
  // A socket that draws the very port that it calls is connected to itself.
  if (!error && ntohs(own.sin6_port) == connection->port) {
    setsockopt(connection->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    error = ECONNREFUSED;
  }
  // The server accepted, and has closed already. What it said can still be read.
  bool was_open = error == ECONNRESET || error == EPIPE;
  if (error && !was_open) return fail_to_connect(connection, error);
  connection->status = OPEN;
  connection->error = error;
  connection->was_reset = error == ECONNRESET;
}

static void begin_wait(Wait *wait, Request *request) {
  *wait = (Wait){request->id, real_now() + request->wait_ms * MILLISECOND};
}

static void serve_open(Connection *connection, Request *request) {
  if (!connection) {
    if (was_closed(request->connection)) return tell_only(&request->id, UNKNOWN);
    if (count == CONNECTIONS_MAX) return tell_only(&request->id, FULL);
    connection = allocate(sizeof *connection);
    *connection = (Connection){
        .next = connections, .id = request->connection, .family = AF_INET, .port = request->port, .asked_at = now()};
    connections = connection;
    count++;
    int error = dial(connection);
    if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS) {
      drop(connection, false);
      return tell_only(&request->id, FULL);
    }
    if (error) fail_to_connect(connection, error);
  }
  if (connection->status == OPEN) return tell_only(&request->id, OPEN);
  tell_only(&connection->writer.request, CONNECTING);
  begin_wait(&connection->writer, request);
}

static void serve_write(Connection *connection, Request *request) {
  uint64_t start = request->offsets[0], end = start + request->data.size;
  bool follows = start <= connection->sent && !connection->sent_all && !connection->error;
  if (follows && end > connection->sent) {
    ssize_t size = write(connection->fd, request->data.data + (connection->sent - start), end - connection->sent);
    if (size > 0) {
      connection->sent += size;
    } else if (errno != EAGAIN && errno != EINTR) {
      connection->error = errno;
      connection->was_reset |= errno != EPIPE;
    }
  }
  if (follows && request->is_last && end == connection->sent) {
    connection->sent_all = true;
    shutdown(connection->fd, SHUT_WR);
  }
  if (follows && end > connection->sent && !connection->error) {
    answer_writer(connection);
    begin_wait(&connection->writer, request);
  } else {
    bool failed = connection->error && end > connection->sent;
    tell(&request->id, failed ? RESET : OPEN, connection->error, connection->sent, (Span){0});
  }
}

static void serve_read(Connection *connection, Request *request) {
  uint64_t offset = request->offsets[0];
  if (offset < connection->received) return tell_only(&request->id, OPEN);
  while (connection->received < offset) {
    // The host can only have been shown what is still here.
    ssize_t size = recv(connection->fd, piece, MIN(sizeof piece, offset - connection->received), MSG_TRUNC);
    if (size <= 0) {
      tell_only(&request->id, UNKNOWN);
      return close_for_good(connection, true);
    }
    connection->received += size;
  }
  tell_only(&connection->reader.request, OPEN);
  begin_wait(&connection->reader, request);
  answer_reader(connection);
}

// A guest that was copied in mid-run has its original's connections, which no caller of the copy knows.
static void serve_owner(Request *request) {
  Span given = request->data;
  if (given.size != owner.size || (given.size > 0 && memcmp(given.data, owner.data, given.size) != 0)) {
    while (connections) close_for_good(connections, true);
    bytes_free(&owner);
    bytes_add(&owner, given.data, given.size);
  }
  reply(&request->id, &(Bytes){0});
}

void ports_serve(Request *request) {
  if (request->type == PORT_OWNER) return serve_owner(request);
  Connection *connection = connections;
  while (connection && connection->id != request->connection) connection = connection->next;
  if (connection) connection->asked_at = now();
  if (request->type == PORT_OPEN) return serve_open(connection, request);
  if (request->type == PORT_CLOSE) {
    if (connection) close_for_good(connection, request->resets);
    else if (!was_closed(request->connection)) bury(request->connection);
    return tell_only(&request->id, ENDED);
  }
  if (!connection || connection->status != OPEN) return tell_only(&request->id, UNKNOWN);
  if (request->type == PORT_WRITE) serve_write(connection, request);
  else serve_read(connection, request);
}

static bool is_over(const Wait *wait) {
  if (!wait->request) return false;
  if (wait->deadline <= real_now()) return true;
  wake_at_real(wait->deadline);
  return false;
}

void ports_advance(void) {
  for (Connection *connection = connections, *next; connection; connection = next) {
    next = connection->next;
    if (connection->status == REFUSED) {
      answer_writer(connection);
      drop(connection, false);
    } else if (channel_has_host() && now() >= connection->asked_at + LEASE) {
      close_for_good(connection, true);
    } else {
      if (is_over(&connection->writer)) answer_writer(connection);
      if (is_over(&connection->reader)) tell_only(&connection->reader.request, OPEN);
      if (channel_has_host()) wake_at(connection->asked_at + LEASE);
    }
  }
}

static void on_readable(void *context) { answer_reader(context); }

static void on_writable(void *context) {
  Connection *connection = context;
  if (connection->status != CONNECTING) return answer_writer(connection);
  finish_connecting(connection);
  if (connection->status == OPEN) tell_only(&connection->writer.request, OPEN);
}

// These callbacks run before the channel's, which may free a connection.
void ports_watch(void) {
  for (Connection *connection = connections; connection; connection = connection->next) {
    if (connection->status == CONNECTING || connection->writer.request)
      watch(connection->fd, POLLOUT, on_writable, connection);
    if (connection->reader.request && channel_has_room()) watch(connection->fd, POLLIN, on_readable, connection);
  }
}

void ports_drop_waiters(void) {
  for (Connection *connection = connections; connection; connection = connection->next) {
    connection->reader.request = connection->writer.request = 0;
    connection->asked_at = now();
  }
}
