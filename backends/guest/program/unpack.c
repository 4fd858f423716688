#include "unpack.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "account.h"
#include "bytes.h"
#include "file_calls.h"
#include "loop.h"

typedef struct {
  char kind;
  unsigned mode;
  long long uid, gid, modified;
  unsigned long long size;
  char path[2 * PATH_MAX], other[PATH_MAX];
} Record;

static _Noreturn void give_up(const char *subject, const char *problem) {
  fprintf(stderr, "%s: %s\n", subject, problem);
  exit(1);
}

static int checked(int result, const Record *record) {
  if (result < 0) give_up(record->path, strerror(errno));
  return result;
}

static void read_exactly(char *into, size_t size) {
  if (fread(into, 1, size, stdin) != size) give_up("input", "it ends early");
}

static void read_record(Record *record, const Account *owner) {
  char line[160];
  size_t path_size, other_size;
  if (!fgets(line, sizeof line, stdin)) give_up("input", "it ends early");
  if (!strcmp(line, "end\n")) exit(0);
  int fields = sscanf(line, "%c %o %lld %lld %lld %zu %zu %llu", &record->kind, &record->mode, &record->uid,
                      &record->gid, &record->modified, &path_size, &other_size, &record->size);
  if (fields != 8) give_up("input", "a record is malformed");
  if (path_size >= PATH_MAX || other_size >= PATH_MAX) give_up("input", strerror(ENAMETOOLONG));
  read_exactly(record->path, path_size);
  read_exactly(record->other, other_size);
  record->path[path_size] = record->other[other_size] = '\0';
  if (*record->path != '/') give_up(record->path, "it is not absolute");
  if (record->uid < 0) record->uid = owner->uid;
  if (record->gid < 0) record->gid = owner->gid;
}

static bool is_folder(const char *path) {
  struct stat about;
  return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static void ensure_folder(const char *path, const Account *owner) {
  if (is_folder(path)) return;
  if (!make_folders(path, owner->uid, owner->gid)) give_up(path, strerror(errno));
  if (!is_folder(path)) give_up(path, strerror(ENOTDIR));
}

static void make_room(Record *record, const Account *owner) {
  char *slash = strrchr(record->path, '/');
  *slash = '\0';
  if (slash > record->path) ensure_folder(record->path, owner);
  *slash = '/';
  if (unlink(record->path) < 0 && errno != ENOENT) give_up(record->path, strerror(errno));
}

// As cp(1) does: into the folder if the path is one, and through the link if it is one.
static void choose_place(Record *record) {
  char resolved[PATH_MAX];
  if (realpath(record->path, resolved)) strcpy(record->path, resolved);
  if (!is_folder(record->path)) return;
  char *end = stpcpy(strchr(record->path, '\0'), "/");
  memmove(end, record->other, strlen(record->other) + 1);
}

static void write_content(const Record *record) {
  char chunk[64 << 10];
  int fd = checked(open(record->path, O_WRONLY | O_CREAT | O_EXCL, 0600), record);
  for (unsigned long long left = record->size; left > 0;) {
    size_t count = MIN(left, sizeof chunk);
    read_exactly(chunk, count);
    if (!write_all(fd, chunk, count)) give_up(record->path, strerror(errno));
    left -= count;
  }
  checked(close(fd), record);
}

// The owner comes first, because changing it clears set-user-id.
static void describe(const Record *record) {
  if (lchown(record->path, record->uid, record->gid) < 0)
    give_up(record->path, errno == EINVAL ? "its owner's id is too high for a sandbox" : strerror(errno));
  if (record->kind != 's') checked(chmod(record->path, record->mode), record);
  struct timespec times[2] = {{.tv_sec = record->modified}, {.tv_sec = record->modified}};
  checked(utimensat(AT_FDCWD, record->path, times, AT_SYMLINK_NOFOLLOW), record);
}

static void place(Record *record, const Account *owner) {
  if (record->kind == 'D') return ensure_folder(record->path, owner);
  if (record->kind == 'F') choose_place(record);
  if (record->kind == 'd' && is_folder(record->path)) {
    // A link such as /bin stays one, and the folder behind it stays as it is.
    if (readlink(record->path, record->other, 1) < 0) describe(record);
    return;
  }
  make_room(record, owner);
  if (record->kind == 'h') return (void)checked(link(record->other, record->path), record);
  if (record->kind == 'f' || record->kind == 'F') write_content(record);
  else if (record->kind == 'd') checked(mkdir(record->path, 0700), record);
  else if (record->kind == 's') checked(symlink(record->other, record->path), record);
  else if (record->kind == 'p') checked(mkfifo(record->path, 0600), record);
  else give_up("input", "a record is of an unknown kind");
  describe(record);
}

void unpack(const char *user) {
  Account owner;
  if (!find_account(user, &owner)) give_up(user, "the image has no such user or group");
  for (Record record;;) {
    read_record(&record, &owner);
    place(&record, &owner);
  }
}
