// Serves the daemon's requests, one at a time, and ends with the connection. launch.ts gives the arguments, and
// wire.ts the messages: a size, then numbers of 64 bits and bytes that follow their count.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "warden.h"

enum { RUN, RUN_AND_KEEP, FORGET };
enum { PAGE_BYTES = 4096 };

Cell cell = {.own_ooms = -1, .ooms_above = -1};
static int daemon_fd;
static Bytes unread;
static FILE *reply;
static bool is_spent;

long must(long result, const char *what) {
  if (result >= 0) return result;
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

void write_fully(int fd, const void *data, size_t size) {
  for (size_t done = 0; done < size;) done += must(write(fd, (char *)data + done, size - done), "write");
}

void write_at(int folder, const char *path, const char *text) {
  int fd = must(openat(folder, path, O_WRONLY), path);
  must(write(fd, text, strlen(text)), path);
  close(fd);
}

Micros now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * SECOND + time.tv_nsec / 1000;
}

static void *allocate(size_t size) {
  void *memory = malloc(size + 1);
  if (!memory) must(-1, "malloc");
  return memory;
}

static void receive(void *into, size_t size) {
  for (size_t done = 0; done < size;) {
    long count = read(daemon_fd, (char *)into + done, size - done);
    if (count <= 0) exit(0);
    done += count;
  }
}

static char *take(size_t size) {
  errno = EBADMSG;
  if (size > unread.size) must(-1, "request");
  unread = (Bytes){unread.data + size, unread.size - size};
  return unread.data - size;
}

static uint64_t take_number(void) {
  uint64_t number;
  memcpy(&number, take(sizeof number), sizeof number);
  return number;
}

static Bytes take_bytes(void) {
  size_t size = take_number();
  return (Bytes){take(size), size};
}

static void give_number(uint64_t number) { fwrite(&number, sizeof number, 1, reply); }

static void give_stream(const Stream *stream, uint64_t bytes_max) {
  uint64_t tail = bytes_max / 2, head = bytes_max - tail;
  give_number(stream->size);
  give_number(LEAST(stream->size, bytes_max));
  if (stream->size <= bytes_max || tail == 0) {
    fwrite(stream->kept, 1, LEAST(stream->size, bytes_max), reply);
    return;
  }
  uint64_t oldest = (stream->size - head) % tail;
  fwrite(stream->kept, 1, head, reply);
  fwrite(stream->kept + head + oldest, 1, tail - oldest, reply);
  fwrite(stream->kept + head, 1, oldest, reply);
}

static void give_file(const char *path, uint64_t *room) {
  enum { ABSENT, PRESENT, TOO_LARGE };
  int fd = open_result(path);
  struct stat about = {0};
  if (fd >= 0) must(fstat(fd, &about), path);
  int state = fd < 0 ? ABSENT : (uint64_t)about.st_size > *room ? TOO_LARGE : PRESENT;
  size_t size = state == PRESENT ? about.st_size : 0;
  char *content = allocate(size);
  for (size_t done = 0; done < size;) {
    long count = must(read(fd, content + done, size - done), path);
    if (count == 0) size = done;
    done += count;
  }
  *room -= size;
  give_number(state);
  give_number(size);
  fwrite(content, 1, size, reply);
  free(content);
  if (fd >= 0) close(fd);
}

static int desk_file(const char *path) { return must(open(path, O_WRONLY | O_CREAT | O_EXCL, 0444), path); }

// The order's first word is who runs it. The daemon's words follow.
static void lay_out(Bytes order, Bytes input) {
  const Account *account = &cell.account;
  int fd = desk_file(DESK "/order");
  dprintf(fd, "%u %u", account->uid, account->gid);
  for (int index = 0; index < account->group_count; index++) dprintf(fd, " %u", account->groups[index]);
  write_fully(fd, "", 1);
  write_fully(fd, order.data, order.size);
  close(fd);
  fd = desk_file(DESK "/stdin");
  write_fully(fd, input.data, input.size);
  close(fd);
}

static void send_reply(char *data, uint64_t size) {
  uint64_t rest = size - sizeof size;
  memcpy(data, &rest, sizeof rest);
  write_fully(daemon_fd, data, size);
}

static void run(bool keep) {
  Limits limits;
  limits.timeout = take_number();
  limits.cpu_timeout = take_number();
  limits.milli_cpus = take_number();
  limits.output_bytes_max = take_number();
  uint64_t disk_bytes = take_number(), file_room = take_number();
  Bytes order = take_bytes(), input = take_bytes();
  uint64_t file_count = take_number(), bad_file = 0;

  Ending ending = {0};
  for (int index = 0; index < 2; index++) ending.streams[index].kept = allocate(limits.output_bytes_max);
  mount_tree(disk_bytes + unread.size + file_count * PAGE_BYTES);
  for (uint64_t index = 0; index < file_count; index++) {
    Bytes path = take_bytes(), content = take_bytes();
    if (ending.verdict == BAD_FILE || put_file(path.data, content)) continue;
    ending.verdict = BAD_FILE;
    ending.status = errno;
    bad_file = index;
  }
  if (ending.verdict == RAN && order.size > 0) {
    lay_out(order, input);
    watch_run(&limits, daemon_fd, &ending);
    must(unlink(DESK "/order"), "order");
    must(unlink(DESK "/stdin"), "stdin");
  }
  is_spent = ending.forker_is_gone || has_shared_objects();

  Bytes message;
  if (!(reply = open_memstream(&message.data, &message.size))) must(-1, "reply");
  uint64_t numbers[] = {0,          ending.verdict,  ending.status, bad_file,         is_spent, ending.duration,
                        ending.cpu, ending.cpu_wait, ending.kills,  ending.limit_hits};
  fwrite(numbers, sizeof numbers, 1, reply);
  for (int index = 0; index < 2; index++) {
    give_stream(&ending.streams[index], limits.output_bytes_max);
    free(ending.streams[index].kept);
  }
  for (uint64_t count = take_number(); count > 0; count--) give_file(take_bytes().data, &file_room);
  // Before the reply, since the next run's limit on memory may be set as soon as that is read.
  unmount_tree(keep);
  must(ferror(reply) ? -1 : fclose(reply), "reply");
  send_reply(message.data, message.size);
  free(message.data);
}

static void dial(const char *path) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
  daemon_fd = must(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket");
  must(connect(daemon_fd, (struct sockaddr *)&address, sizeof address), path);
}

static Bytes read_file(const char *path) {
  int fd = must(open(path, O_RDONLY), path);
  struct stat about;
  must(fstat(fd, &about), path);
  Bytes content = {allocate(about.st_size), about.st_size};
  content.data[must(read(fd, content.data, content.size), path)] = '\0';
  close(fd);
  return content;
}

static void read_arguments(int count, char **words) {
  char **masks = cell.masks = calloc(count, sizeof *words);
  char **environment = cell.environment = calloc(count, sizeof *words);
  char **interpreter = cell.interpreter = calloc(count, sizeof *words);
  if (!masks || !environment || !interpreter) must(-1, "calloc");
  for (int index = 1; index + 1 < count; index += 2) {
    char *name = words[index], *value = words[index + 1];
    if (!strcmp(name, "--daemon")) dial(value);
    else if (!strcmp(name, "--stage")) cell.stage = value;
    else if (!strcmp(name, "--lower")) cell.lower = value;
    else if (!strcmp(name, "--user")) cell.user = value;
    else if (!strcmp(name, "--first-id")) cell.first_id = atol(value);
    else if (!strcmp(name, "--id-count")) cell.id_count = atol(value);
    else if (!strcmp(name, "--blocked-ms-max")) cell.blocked_max = atol(value) * MILLISECOND;
    else if (!strcmp(name, "--filter")) cell.filter = read_file(value);
    else if (!strcmp(name, "--hook")) cell.hook = read_file(value).data;
    else if (!strcmp(name, "--mask")) *masks++ = value;
    else if (!strcmp(name, "--env")) *environment++ = value;
    else if (!strcmp(name, "--interpreter")) *interpreter++ = value;
    else if (!strcmp(name, "--join-fd") && cell.join_count < JOINS_MAX) cell.joins[cell.join_count++] = atoi(value);
    else if (!strcmp(name, "--oom-fd")) cell.oom = atoi(value);
    else if (!strcmp(name, "--own-ooms-fd")) cell.own_ooms = atoi(value);
    else if (!strcmp(name, "--ooms-above-fd")) cell.ooms_above = atoi(value);
    else if (!strcmp(name, "--cpu-fd")) cell.cpu = atoi(value);
    else if (!strcmp(name, "--shortage-fd")) cell.shortage = atoi(value);
    else must((errno = EINVAL, -1), name);
  }
}

// A PID 1 that is killed meanwhile takes the warden with it, so that the daemon gives this cell no call.
static void await_request(void) {
  struct pollfd watched[] = {{daemon_fd, POLLIN, 0}, {cell.reports, POLLIN, 0}};
  must(poll(watched, is_spent ? 1 : 2, -1), "poll");
  if (watched[0].revents) return;
  dprintf(STDERR_FILENO, "it was killed\n");
  exit(1);
}

int main(int count, char **words) {
  signal(SIGPIPE, SIG_IGN);
  read_arguments(count, words);
  open_cell();
  write_fully(daemon_fd, &(uint64_t){0}, sizeof(uint64_t));
  for (;;) {
    uint64_t size;
    await_request();
    receive(&size, sizeof size);
    char *request = allocate(size);
    receive(request, size);
    unread = (Bytes){request, size};
    uint64_t kind = take_number();
    if (kind == FORGET) {
      forget_kept_tree();
      write_fully(daemon_fd, &(uint64_t){0}, sizeof(uint64_t));
    } else {
      run(kind == RUN_AND_KEEP);
    }
    free(request);
  }
}
