/*
 * unpack FOLDER LOWER BYTES_MAX ENTRIES_MAX NEEDS_END < archive.tar
 *
 * Unpacks an OCI layer into an empty folder, in overlayfs's form. Nothing in
 * the archive is trusted. Descriptor 3 is a socket to the caller, which gets
 * single letters:
 *
 * - L: the layers below are needed. The caller mounts them on LOWER, and
 *   answers with a byte.
 * - O: an owner was out of range.
 */
#include "unpack.h"

#include <archive.h>
#include <archive_entry.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { CALLER = 3, NOBODY = 65534, ID_COUNT = 1 << 24, BLOCK_BYTES = 1 << 18 };
enum { SPARE_BYTES = 256 << 20, SPARE_INODES = 10000 };

const char *current_name;
static struct archive *archive;
static const char *lower_path;
static long long bytes_max, bytes;

void give_up(int code, const char *format, ...) {
  va_list args;
  va_start(args, format);
  if (current_name)
    fprintf(stderr, "at \"%.300s\", ", current_name);
  vfprintf(stderr, format, args);
  exit(code);
}

long must(long result, const char *action) {
  if (result >= 0)
    return result;
  int code = 1;
  if (errno == ENOSPC || errno == EDQUOT)
    code = NO_ROOM;
  static const int archive_faults[] = {ENOENT, ENOTDIR,      EISDIR,
                                       ELOOP,  ENAMETOOLONG, EMLINK,
                                       EINVAL, ERANGE,       E2BIG};
  for (size_t at = 0; at < sizeof archive_faults / sizeof *archive_faults;
       at++) {
    if (errno == archive_faults[at])
      code = REFUSED;
  }
  give_up(code, "cannot %s (%s)", action, strerror(errno));
}

static _Noreturn void damaged(void) {
  const char *cause = archive_error_string(archive);
  give_up(REFUSED, "it is damaged, or no tar archive (%s)",
          cause ? cause : "no cause given");
}

static bool starts_with(const char *text, const char *start) {
  return !strncmp(text, start, strlen(start));
}

/* Relative, without "." or empty parts. The root is the empty text. */
static void clean_path(const char *name, char *path) {
  if (!name)
    give_up(REFUSED, "an entry has no name");
  if (strlen(name) > PATH_BYTES_MAX)
    give_up(REFUSED, "a path is longer than %d bytes", PATH_BYTES_MAX);
  char *end = path;
  for (size_t size; *name; name += size + (name[size] == '/')) {
    size = strcspn(name, "/");
    if (size == 2 && starts_with(name, ".."))
      give_up(REFUSED, "a path has \"..\" in it");
    if (size == 0 || (size == 1 && *name == '.'))
      continue;
    if (end > path)
      *end++ = '/';
    end = mempcpy(end, name, size);
  }
  *end = '\0';
}

/* Holes count in full, since packing reads them. The packed copy needs as much
 * room again. */
static void take_room(long long size) {
  if (size < 0 || size > bytes_max - bytes)
    give_up(REFUSED, "it unpacks to more than %lld bytes", bytes_max);
  bytes += size;
  struct statvfs disk;
  must(fstatvfs(root, &disk), "measure the disk");
  if ((long long)(disk.f_bavail * disk.f_frsize) < SPARE_BYTES + bytes + size ||
      (disk.f_files && disk.f_favail < SPARE_INODES)) {
    give_up(NO_ROOM, "the disk would be full");
  }
}

static unsigned id_in_range(la_int64_t id) {
  static bool told;
  if (id >= 0 && id < ID_COUNT)
    return id;
  if (!told)
    told = must(write(CALLER, "O", 1), "report");
  return NOBODY;
}

/* The rest would steer overlayfs, or belong to the machine that made the
 * archive. */
static void set_xattr(int fd, const char *name, const void *value,
                      size_t size) {
  bool kept = starts_with(name, "user.")
                  ? !starts_with(name, "user.overlay.")
                  : !strcmp(name, "security.capability") ||
                        !strcmp(name, "system.posix_acl_access") ||
                        !strcmp(name, "system.posix_acl_default");
  if (!kept || !fsetxattr(fd, name, value, size, 0))
    return;
  give_up(errno == EOPNOTSUPP ? 1 : REFUSED,
          "cannot set the attribute %.100s (%s)", name, strerror(errno));
}

/* In this order, since a change of owner clears set-id bits and capabilities.
 */
static void set_owner_and_mode(int fd, const struct stat *about) {
  must(fchown(fd, about->st_uid, about->st_gid), "set its owner");
  must(fchmod(fd, about->st_mode & 07777), "set its mode");
}

static void set_date(int fd, const struct stat *about) {
  must(futimens(fd, (struct timespec[]){about->st_mtim, about->st_mtim}),
       "date it");
}

static void describe(int fd, struct archive_entry *entry,
                     const struct stat *about) {
  set_owner_and_mode(fd, about);
  const char *name;
  const void *value;
  size_t size;
  archive_entry_xattr_reset(entry);
  while (archive_entry_xattr_next(entry, &name, &value, &size) == ARCHIVE_OK)
    set_xattr(fd, name, value, size);
  set_date(fd, about);
  must(close(fd), "write it");
}

static int create(Place place) {
  return must(
      openat(place.folder, place.name, O_WRONLY | O_CREAT | O_EXCL, 0600),
      "create it");
}

static int write_file(Place place, off_t size) {
  take_room(size);
  int fd = create(place), status;
  const void *block;
  size_t left;
  la_int64_t offset;
  while ((status = archive_read_data_block(archive, &block, &left, &offset)) ==
         ARCHIVE_OK) {
    if (offset < 0 || offset > size || (off_t)left > size - offset)
      give_up(REFUSED, "it outgrows its size");
    for (ssize_t done; left;
         left -= done, offset += done, block = (const char *)block + done) {
      done = must(pwrite(fd, block, left, offset), "write it");
    }
  }
  if (status != ARCHIVE_EOF)
    damaged();
  must(ftruncate(fd, size), "write it");
  return fd;
}

/* A symbolic link to `target`, or without one a FIFO. Neither can be opened. */
static void make_special(Place place, const char *target,
                         const struct stat *about) {
  must(target ? symlinkat(target, place.folder, place.name)
              : mkfifoat(place.folder, place.name, 0),
       "make it");
  must(fchownat(place.folder, place.name, about->st_uid, about->st_gid,
                AT_SYMLINK_NOFOLLOW),
       "set its owner");
  if (!target)
    must(fchmodat(place.folder, place.name, about->st_mode & 07777, 0),
         "set its mode");
  struct timespec times[] = {about->st_mtim, about->st_mtim};
  must(utimensat(place.folder, place.name, times, AT_SYMLINK_NOFOLLOW),
       "date it");
}

static int open_lower(void) {
  static int lower = -1;
  char answer;
  if (lower >= 0)
    return lower;
  if (write(CALLER, "L", 1) != 1 || read(CALLER, &answer, 1) != 1)
    give_up(1, "the layers below are missing");
  return lower = must(open(lower_path, O_PATH | O_DIRECTORY),
                      "open the layers below");
}

/* A hard link cannot span layers, so the file moves up into this one. */
static void copy_up(const char *path, Place place) {
  struct stat about;
  int found = open_within(open_lower(), path, O_PATH | O_NOFOLLOW);
  if (found < 0 || fstat(found, &about) < 0 || !S_ISREG(about.st_mode)) {
    if (found < 0 && errno == EIO)
      must(-1, "read the layers below");
    give_up(REFUSED,
            "it is a hard link to \"%.300s\", which is no file of the image",
            path);
  }
  close(found);
  take_room(about.st_size);
  int from = must(open_within(open_lower(), path, O_RDONLY | O_NOFOLLOW),
                  "open its target"),
      to = create(place);
  while (must(sendfile(to, from, NULL, 1 << 30), "copy its target"))
    continue;
  set_owner_and_mode(to, &about);
  static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  char *end =
      names + must(flistxattr(from, names, sizeof names), "copy its target");
  for (char *name = names; name < end; name += strlen(name) + 1) {
    set_xattr(
        to, name, value,
        must(fgetxattr(from, name, value, sizeof value), "copy its target"));
  }
  set_date(to, &about);
  close(from);
  must(close(to), "copy its target");
}

static void make_link(Place place, const char *name, struct timespec time) {
  char path[PATH_MAX];
  clean_path(name, path);
  if (!*path)
    give_up(REFUSED, "it is a hard link to a folder");
  Place target = enter(path, time);
  struct stat about, own;
  if (fstatat(target.folder, target.name, &about, AT_SYMLINK_NOFOLLOW) < 0)
    copy_up(path, target);
  must(fstatat(target.folder, target.name, &about, AT_SYMLINK_NOFOLLOW),
       "find its target");
  if (S_ISDIR(about.st_mode))
    give_up(REFUSED, "it is a hard link to a folder");
  /* tar writes a file that it is given twice as a link to itself. */
  if (fstatat(place.folder, place.name, &own, AT_SYMLINK_NOFOLLOW) < 0 ||
      own.st_ino != about.st_ino) {
    clear(place);
    if (S_ISCHR(about.st_mode))
      make_whiteout(place);
    else
      must(linkat(target.folder, target.name, place.folder, place.name, 0),
           "link it");
  }
  leave(target);
}

static int open_if_folder(Place place) {
  return openat(place.folder, place.name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
}

static int make_folder(Place place) {
  int folder = open_if_folder(place);
  if (folder < 0) {
    bool replaces = clear(place);
    must(mkdirat(place.folder, place.name, 0700), "make it");
    folder = must(open_if_folder(place), "open it");
    if (replaces)
      make_opaque(folder);
  }
  mark_listed(folder);
  return folder;
}

/* A whiteout hides what is below, never what its own layer holds, in whichever
 * order they come. */
static void white_out(Place place) {
  if (!strcmp(place.name, ".wh..wh..opq"))
    return make_opaque(place.folder);
  place.name += strlen(".wh.");
  if (!*place.name || !strcmp(place.name, ".") || !strcmp(place.name, ".."))
    give_up(REFUSED, "it hides no name");
  struct stat about;
  if (fstatat(place.folder, place.name, &about, AT_SYMLINK_NOFOLLOW) < 0)
    return make_whiteout(place);
  if (!S_ISDIR(about.st_mode))
    return;
  int folder = must(open_if_folder(place), "open it");
  make_opaque(folder);
  close(folder);
}

static void add(struct archive_entry *entry) {
  char path[PATH_MAX];
  clean_path(current_name = archive_entry_pathname(entry), path);
  /* A sandbox's root folder is that of its writable layer. The other is AUFS's
   * bookkeeping. */
  if (!*path || (starts_with(path, ".wh..wh.") && strcmp(path, ".wh..wh..opq")))
    return;
  take_room(0);
  struct stat about = *archive_entry_stat(entry);
  about.st_uid = id_in_range(archive_entry_uid(entry));
  about.st_gid = id_in_range(archive_entry_gid(entry));
  Place place = enter(path, about.st_mtim);
  if (starts_with(place.name, ".wh.")) {
    white_out(place);
  } else if (archive_entry_hardlink(entry)) {
    make_link(place, archive_entry_hardlink(entry), about.st_mtim);
  } else if (S_ISDIR(about.st_mode)) {
    describe(make_folder(place), entry, &about);
  } else {
    clear(place);
    if (S_ISREG(about.st_mode))
      describe(write_file(place, archive_entry_size(entry)), entry, &about);
    else if (S_ISLNK(about.st_mode))
      make_special(place, archive_entry_symlink(entry) ?: "", &about);
    else if (S_ISFIFO(about.st_mode))
      make_special(place, NULL, &about);
    else
      make_whiteout(place); /* A device: its name is simply absent. */
  }
  leave(place);
}

int main(int count, char **args) {
  if (count != 6)
    give_up(1, "wrong arguments");
  umask(0);
  root = must(open(args[1], O_RDONLY | O_DIRECTORY), "open the layer's folder");
  lower_path = args[2];
  bytes_max = atoll(args[3]);
  long long entries_max = atoll(args[4]), entries = 0;
  must(fchmod(root, 0755), "set the root's mode");
  set_date(root, &(struct stat){0});

  /* The locale stays "C". There libarchive warns of names that are not ASCII,
   * and hands over their bytes. */
  archive = archive_read_new();
  archive_read_support_format_tar(archive);
  archive_read_support_format_empty(archive);
  if (archive_read_open_fd(archive, STDIN_FILENO, BLOCK_BYTES) != ARCHIVE_OK)
    damaged();
  struct archive_entry *entry;
  for (int status;
       current_name = NULL,
       (status = archive_read_next_header(archive, &entry)) != ARCHIVE_EOF;) {
    if (status != ARCHIVE_OK &&
        !(status == ARCHIVE_WARN && archive_errno(archive) == EILSEQ)) {
      const char *cause = archive_error_string(archive);
      if (status != ARCHIVE_WARN || !cause ||
          !strstr(cause, "can't be converted"))
        damaged();
    }
    if (++entries > entries_max)
      give_up(REFUSED, "it has more than %lld entries", entries_max);
    add(entry);
  }
  if (atoi(args[5]) && archive_filter_bytes(archive, 0) ==
                           archive_read_header_position(archive)) {
    give_up(REFUSED, "it is cut short: the mark of its end is missing");
  }
  /* The caller hashes the whole stream, padding included. */
  static char rest[BLOCK_BYTES];
  while (must(read(STDIN_FILENO, rest, sizeof rest), "read"))
    continue;
  if (fgetxattr(root, "trusted.overlay.opaque", NULL, 0) > 0) {
    hide_all_of(open_lower());
    set_date(root, &(struct stat){0});
  }
  print_unlisted();
}
