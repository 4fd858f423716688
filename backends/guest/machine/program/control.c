// The control port. A request is the line "TAG NAME WORD... ;" and its answer "TAG ok TEXT" or "TAG failed WHY".
// Each line follows an empty one, so one that an earlier host left half said lacks its ";" and is dropped.
#include <errno.h>
#include <fcntl.h>
#include <linux/random.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

enum { WORDS_MAX = 256, SEED_CHARS = 64, FREEZE_WAIT_US = 1000000, EXCUSE_AHEAD_US = 2000000 };

static int port;
static char input[8192], output[16384], answer[256];
static size_t input_size, output_size;
static jmp_buf failed;
static bool is_serving;

static void do_ping(char **words) { (void)words; }
static void do_connect(char **words) { relay_connect(words[0]); }
static void do_thaw(char **words) { (void)words, packing_stop(), write_file(WORKLOAD "/cgroup.freeze", "0"); }

// A process that has not stopped by then waits for a disk, and will run none of its own code.
static void do_freeze(char **words) {
  (void)words;
  write_file(WORKLOAD "/cgroup.freeze", "1");
  char text[128];
  for (long long until = monotonic_us() + FREEZE_WAIT_US; monotonic_us() < until; usleep(1000)) {
    if (strstr(read_file(WORKLOAD "/cgroup.events", text, sizeof text), "frozen 1")) return;
  }
}

// seed HEX: what the kernel gives out from now on depends on it.
static void do_seed(char **words) {
  struct {
    int bits, size;
    char data[SEED_CHARS];
  } entropy = {SEED_CHARS * 4, SEED_CHARS, {0}};
  memcpy(entropy.data, words[0], strnlen(words[0], SEED_CHARS));
  int device = must(open("/dev/urandom", O_WRONLY | O_CLOEXEC), "/dev/urandom");
  must(ioctl(device, RNDADDENTROPY, &entropy), "add entropy");
  must(ioctl(device, RNDRESEEDCRNG), "reseed");
  close(device);
}

// time MS
static void do_time(char **words) {
  long long ms = atoll(words[0]);
  must(clock_settime(CLOCK_REALTIME, &(struct timespec){ms / 1000, ms % 1000 * 1000000}), "set the clock");
}

// excuse US: the host has kept the machine waiting for so long, and the guest is not to charge as much.
static void do_excuse(char **words) {
  static long long until, total;
  long long now = monotonic_us(), waited = atoll(words[0]);
  // A host that is crowded now will probably have more to tell, and be late with it.
  long long next = now + (2 * waited < EXCUSE_AHEAD_US ? 2 * waited : EXCUSE_AHEAD_US);
  if (until < next) until = next;
  write_file(STALL, "%019lld %019lld %019lld\n", until, total += waited, now);
}

// Answers the bytes of file cache that the workload holds.
static void do_cache(char **words) {
  (void)words;
  char text[4096];
  read_file(WORKLOAD "/memory.stat", text, sizeof text);
  const char *inactive = strstr(text, "\ninactive_file "), *active = strstr(text, "\nactive_file ");
  if (inactive && active) sprintf(answer, "%lld", atoll(strchr(inactive, ' ')) + atoll(strchr(active, ' ')));
}

// The kernel reports the freed pages to the host over the next seconds.
static void do_drop_caches(char **words) {
  (void)words;
  sync();
  write_file("/proc/sys/vm/drop_caches", "1");
}

static const struct request {
  const char *name;
  int words_min;
  void (*serve)(char **words);
} REQUESTS[] = {
    {"ping", 0, do_ping},     {"connect", 1, do_connect}, {"boot", 5, boot},
    {"seed", 1, do_seed},     {"time", 1, do_time},       {"freeze", 0, do_freeze},
    {"thaw", 0, do_thaw},     {"excuse", 1, do_excuse},   {"cache", 0, do_cache},
    {"drop-caches", 0, do_drop_caches}, {"network", 0, set_up_network},
    {"pack", 4, packing_start}, {"pack-check", 0, packing_check},
#ifdef FULL_VM
    {"system", 3, start_system}, {"system-up", 0, require_system}, {"limits", 3, limit_commands},
    {"sync", 0, sync_system},
#endif
    {NULL, 0, NULL},
};

// What does not fit is for a host that has gone.
static void say(const char *tag, const char *status, const char *text) {
  if (output_size > sizeof output / 2) output_size = 0;
  output_size += sprintf(output + output_size, "\n%.32s %s %s ;\n", tag, status, text);
}

void control_tell(const char *event) { say("event", "ok", event); }

void control_fail(const char *why) {
  if (!is_serving) return;
  snprintf(answer, sizeof answer, "%s", why);
  longjmp(failed, 1);
}

static void dispatch(char **words, int count) {
  const struct request *request = REQUESTS;
  while (request->name && strcmp(request->name, words[0]) != 0) request++;
  errno = EINVAL;
  if (!request->name || count - 1 < request->words_min) must(-1, words[0]);
  request->serve(words + 1);
}

static void serve(char *line) {
  static char *words[WORDS_MAX];
  static int count;
  for (count = 0; count < WORDS_MAX && line;) words[count++] = strsep(&line, " ");
  if (count < 3 || strcmp(words[count - 1], ";") != 0) return;
  words[count - 1] = NULL;
  *answer = '\0';
  is_serving = true;
  if (setjmp(failed) == 0) dispatch(words + 1, count - 2), say(words[0], "ok", answer);
  else say(words[0], "failed", answer);
  is_serving = false;
}

void control_open(int poller) { poll_edges(poller, port = open_port("rollbox.control")); }

bool control_pump(void) {
  if (input_size == sizeof input) input_size = 0;
  ssize_t taken = read(port, input + input_size, sizeof input - input_size);
  if (taken > 0) input_size += taken;
  for (char *end; (end = memchr(input, '\n', input_size));) {
    *end = '\0';
    serve(input);
    memmove(input, end + 1, input_size -= end + 1 - input);
  }
  ssize_t sent = output_size > 0 ? write(port, output, output_size) : 0;
  if (sent > 0) memmove(output, output + sent, output_size -= sent);
  return taken > 0 || sent > 0;
}
