#include "file_calls.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "account.h"
#include "launch.h"

#define LINKS_MAX 40
// A folder that is full again this often in a row is being refilled as fast as it is emptied.
#define REFILLS_MAX 16
#define REMOVAL_SECONDS_MAX 600

static char chunk[64 << 10];
// The half-written file, to be removed on failure.
static char draft[64];

static _Noreturn void fail(Stage stage) {
  int error = errno;
  if (*draft) unlink(draft);
  errno = error;
  child_fail(stage);
}

static int checked(int result) {
  if (result < 0) fail(FILE_FAILED);
  return result;
}

static _Noreturn void fail_with(Stage stage, int error) {
  errno = error;
  fail(stage);
}

static void require_regular(const struct stat *about) {
  if (S_ISDIR(about->st_mode)) fail_with(FILE_FAILED, EISDIR);
  if (!S_ISREG(about->st_mode)) fail_with(NOT_REGULAR, EINVAL);
}

bool make_folders(const char *path, uid_t uid, gid_t gid) {
  char partial[PATH_MAX];
  size_t size = strlen(path);
  errno = ENAMETOOLONG;
  if (size >= sizeof partial) return false;
  for (size_t end = 1; end <= size; end++) {
    if (end < size && path[end] != '/') continue;
    memcpy(partial, path, end);
    partial[end] = '\0';
    if (mkdir(partial, 0755) == 0 ? lchown(partial, uid, gid) < 0 : errno != EEXIST) return false;
  }
  return true;
}

// Enters the folder that holds the file, following a symbolic link as open() would, and returns the file's
// name.
static const char *enter_folder_of(const char *path, const Account *owner) {
  static char place[PATH_MAX];
  if (snprintf(place, sizeof place, "%s", path) >= PATH_MAX) fail_with(FILE_FAILED, ENAMETOOLONG);
  for (int links = 0; links < LINKS_MAX; links++) {
    char *slash = strrchr(place, '/'), *name = slash ? slash + 1 : place;
    if (!*name) fail_with(FILE_FAILED, EISDIR);
    if (slash) {
      *slash = '\0';
      const char *folder = slash == place ? "/" : place;
      if (chdir(folder) < 0) {
        if (errno != ENOENT || !make_folders(folder, owner->uid, owner->gid)) fail(FILE_FAILED);
        checked(chdir(folder));
      }
    }
    ssize_t size = readlink(name, chunk, PATH_MAX - 1);
    if (size < 0) return name;
    memcpy(place, chunk, size);
    place[size] = '\0';
  }
  fail_with(FILE_FAILED, ELOOP);
}

static void write_file(const Work *work) {
  Account owner;
  if (!find_account(work->user, &owner)) {
    if (work->flags & NAMES_USER) fail_with(NO_USER, 0);
    // The workload has removed the image's user. Files must still work.
    owner = (Account){0};
  }
  const char *name = enter_folder_of(work->path, &owner);
  struct stat old;
  bool replaces = lstat(name, &old) == 0;
  if (replaces) require_regular(&old);
  else if (errno != ENOENT) fail(FILE_FAILED);
  if (replaces && !(work->flags & NAMES_USER)) owner = (Account){.uid = old.st_uid, .gid = old.st_gid};
  mode_t mode = work->flags & HAS_MODE ? work->mode : replaces ? old.st_mode & 07777 : 0644;

  // A file without a name leaves nothing behind if this process is killed. Not every file system has them.
  snprintf(draft, sizeof draft, DRAFT_PREFIX "%d-%lld%s", getpid(), (long long)now(),
           replaces ? DRAFT_REPLACES : "");
  int fd = open(".", O_WRONLY | O_TMPFILE, 0600);
  bool nameless = fd >= 0;
  if (!nameless) fd = checked(open(draft, O_WRONLY | O_CREAT | O_EXCL, 0600));
  for (uint64_t left = work->input_size; left > 0;) {
    int count = checked(read(0, chunk, MIN(left, sizeof chunk)));
    if (count == 0) fail_with(FILE_FAILED, ECANCELED);
    if (!write_all(fd, chunk, count)) fail(FILE_FAILED);
    left -= count;
  }
  if (nameless) {
    snprintf(chunk, sizeof chunk, "/proc/self/fd/%d", fd);
    checked(linkat(AT_FDCWD, chunk, AT_FDCWD, draft, AT_SYMLINK_FOLLOW));
  }
  checked(fchown(fd, owner.uid, owner.gid));
  checked(fchmod(fd, mode));
  checked(close(fd));
  checked(rename(draft, name));
}

static void read_file(const Work *work) {
  // Merely opening a FIFO or a device can have effects, so look first; and look again, as it may have been
  // swapped.
  struct stat about;
  checked(stat(work->path, &about));
  require_regular(&about);
  int fd = checked(open(work->path, O_RDONLY | O_NONBLOCK | O_NOCTTY));
  checked(fstat(fd, &about));
  require_regular(&about);
  if ((uint64_t)about.st_size > work->limit) fail_with(TOO_LARGE, EFBIG);
  // Files under /proc, and files that grow, hold more than their size says.
  uint64_t total = 0;
  for (int count; (count = checked(read(fd, chunk, sizeof chunk))) > 0;) {
    if ((total += count) > work->limit) fail_with(TOO_LARGE, EFBIG);
    if (!write_all(1, chunk, count)) fail(FILE_FAILED);
  }
}

static DIR *open_folder(int parent, const char *path, int flags) {
  DIR *folder = fdopendir(checked(openat(parent, path, O_RDONLY | O_DIRECTORY | flags)));
  if (!folder) fail(FILE_FAILED);
  return folder;
}

static const char *next_name(DIR *folder) {
  for (;;) {
    errno = 0;
    struct dirent *entry = readdir(folder);
    if (!entry && errno) fail(FILE_FAILED);
    if (!entry) return NULL;
    if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) return entry->d_name;
  }
}

static void list_folder(const Work *work) {
  DIR *folder = open_folder(AT_FDCWD, work->path, 0);
  Bytes out = {0};
  uint64_t count = 0;
  for (const char *name; (name = next_name(folder));) {
    struct stat about;
    if (fstatat(dirfd(folder), name, &about, AT_SYMLINK_NOFOLLOW) < 0) {
      if (errno == ENOENT) continue;
      fail(FILE_FAILED);
    }
    if (++count > work->limit) fail_with(TOO_LARGE, E2BIG);
    put_u32(&out, about.st_mode);
    put_u64(&out, MIN(about.st_size, (1ll << 53) - 1));
    put_span(&out, (Span){name, strlen(name)});
    if (out.size < sizeof chunk) continue;
    if (!write_all(1, out.data, out.size)) fail(FILE_FAILED);
    out.size = 0;
  }
  if (!write_all(1, out.data, out.size)) fail(FILE_FAILED);
}

// False if it is a folder with something in it.
static bool remove_entry(int parent, const char *name) {
  if (unlinkat(parent, name, 0) == 0 || errno == ENOENT) return true;
  if (errno == EISDIR && (unlinkat(parent, name, AT_REMOVEDIR) == 0 || errno == ENOENT)) return true;
  if (errno != ENOTEMPTY && errno != EEXIST) fail(FILE_FAILED);
  return false;
}

static DIR *move_to(DIR *from, const char *name) {
  DIR *to = open_folder(dirfd(from), name, O_NOFOLLOW);
  closedir(from);
  return to;
}

// Holds one folder open at a time and keeps no stack, so no tree is too deep for it.
static void empty_folder(const char *path) {
  DIR *folder = open_folder(AT_FDCWD, path, O_NOFOLLOW);
  for (size_t depth = 0;;) {
    const char *name = next_name(folder);
    if (name) {
      if (remove_entry(dirfd(folder), name)) continue;
      folder = move_to(folder, name);
      depth++;
    } else if (depth-- > 0) {
      folder = move_to(folder, "..");
    } else {
      closedir(folder);
      return;
    }
  }
}

static void remove_path(const Work *work) {
  checked(lstat(work->path, &(struct stat){0}));
  alarm(REMOVAL_SECONDS_MAX);
  for (int refills = 0; !remove_entry(AT_FDCWD, work->path); refills++) {
    if (refills == REFILLS_MAX) fail_with(FILE_FAILED, ENOTEMPTY);
    empty_folder(work->path);
  }
}

void run_file_call(const Work *work) {
  if (work->kind == WRITE) write_file(work);
  else if (work->kind == READ) read_file(work);
  else if (work->kind == LIST) list_folder(work);
  else remove_path(work);
  _exit(0);
}
