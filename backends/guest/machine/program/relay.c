// Carries bytes between a serial port and the guest's socket.
//
// A port has no connections: what one host left half said would run into the next one's words. So each new host
// names a nonce on the control port, and then each side drops all that comes before the nonce.
#include <errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "init.h"

typedef struct {
  char data[32 << 10];
  size_t start, end;
} Buffer;

static int port, poller, guest = -1;
static Buffer inward, outward;
static char nonce[NONCE_BYTES];
static bool awaits_nonce;

void relay_open(int given_poller) {
  poller = given_poller;
  poll_edges(poller, port = open_port("rollbox.channel"));
}

static void hang_up(void) {
  if (guest >= 0) close(guest);
  guest = -1;
  inward.start = inward.end = 0;
}

void relay_connect(const char *given) {
  errno = EINVAL;
  if (!given || strlen(given) != NONCE_BYTES) must(-1, "nonce");
  hang_up();
  outward.start = outward.end = 0;
  memcpy(nonce, given, NONCE_BYTES);
  awaits_nonce = true;
}

static void call_guest(void) {
  struct sockaddr_un address = {AF_UNIX, CHANNEL};
  guest = must(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "socket");
  if (connect(guest, (struct sockaddr *)&address, sizeof address) < 0) {
    hang_up();
    return control_tell("hung-up");
  }
  poll_edges(poller, guest);
  memcpy(outward.data, nonce, outward.end = NONCE_BYTES);
}

// The host says nothing more until it has the nonce back, so the nonce is the last thing to arrive.
static bool skip_to_nonce(void) {
  ssize_t count = read(port, inward.data + inward.end, sizeof inward.data - inward.end);
  if (count <= 0) return false;
  inward.end += count;
  if (inward.end < NONCE_BYTES) return true;
  memmove(inward.data, inward.data + inward.end - NONCE_BYTES, NONCE_BYTES);
  inward.end = NONCE_BYTES;
  if (!awaits_nonce || memcmp(inward.data, nonce, NONCE_BYTES) != 0) return true;
  awaits_nonce = false;
  inward.end = 0;
  call_guest();
  return true;
}

static bool drain(Buffer *buffer, int to) {
  if (buffer->end == 0) return false;
  ssize_t count = write(to, buffer->data + buffer->start, buffer->end - buffer->start);
  if (count <= 0) return false;
  if ((buffer->start += count) == buffer->end) buffer->start = buffer->end = 0;
  return true;
}

static bool fill(Buffer *buffer, int from) {
  if (buffer->end > 0) return false;
  ssize_t count = read(from, buffer->data, sizeof buffer->data);
  if (count > 0) buffer->end = count;
  else if (from == guest && (count == 0 || errno != EAGAIN)) hang_up(), control_tell("hung-up");
  else return false;
  return true;
}

bool relay_pump(void) {
  if (guest < 0) return skip_to_nonce();
  bool moved = fill(&inward, port);
  moved |= drain(&inward, guest);
  moved |= fill(&outward, guest);
  return drain(&outward, port) || moved;
}
