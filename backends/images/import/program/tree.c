/* The folder that a layer is unpacked into. The kernel resolves every path
 * inside it, whatever links say. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "unpack.h"

#define UNLISTED "trusted.rollbox.unlisted"

enum { FOLDER = O_RDONLY | O_DIRECTORY, DEPTH_MAX = 512 };

int root;

int open_within(int top, const char *path, int flags) {
  struct open_how how = {.flags = flags,
                         .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS |
                                    RESOLVE_NO_XDEV};
  for (;;) {
    int fd = syscall(SYS_openat2, top, path, &how, sizeof how);
    /* Any rename or mount on the machine makes the kernel doubt a ".." in a
     * link. */
    if (fd >= 0 || errno != EAGAIN)
      return fd;
  }
}

static int open_folder(Place place) {
  return must(openat(place.folder, place.name, FOLDER | O_NOFOLLOW),
              "open its folder");
}

static int make_parent(char *path, struct timespec time) {
  Place place = enter(path, time);
  struct stat about;
  bool replaces =
      !fstatat(place.folder, place.name, &about, AT_SYMLINK_NOFOLLOW);
  if (replaces && !S_ISCHR(about.st_mode))
    give_up(REFUSED, "it is below a link that leads nowhere in its layer");
  if (replaces)
    clear(place);
  must(mkdirat(place.folder, place.name, 0755), "make its folder");
  int folder = open_folder(place);
  if (replaces)
    make_opaque(folder);
  must(fchown(folder, 0, 0), "own its folder");
  must(fchmod(folder, 0755), "set its folder's mode");
  must(fsetxattr(folder, UNLISTED, "", 0, 0), "mark its folder");
  must(futimens(folder, (struct timespec[]){time, time}), "date its folder");
  leave(place);
  return folder;
}

/* True for a whiteout, or for a path that cannot be looked at: making it will
 * then say why. */
static bool may_become_folder(const char *path) {
  struct stat about;
  int fd = open_within(root, path, O_PATH);
  if (fd < 0)
    return errno == ENOENT || errno == ENOTDIR;
  must(fstat(fd, &about), "look at its folder");
  close(fd);
  if (!S_ISCHR(about.st_mode))
    give_up(REFUSED, "it is below a file");
  return true;
}

Place enter(char *path, struct timespec time) {
  char *slash = strrchr(path, '/');
  Place place = {.name = slash ? slash + 1 : path};
  if (slash)
    *slash = '\0';
  place.folder = open_within(root, slash ? path : ".", FOLDER);
  if (place.folder < 0 && slash && may_become_folder(path))
    place.folder = make_parent(path, time);
  must(place.folder, "open its folder");
  if (slash)
    *slash = '/';
  must(fstat(place.folder, &place.folder_before), "look at its folder");
  return place;
}

void leave(Place place) {
  struct timespec time = place.folder_before.st_mtim;
  must(futimens(place.folder, (struct timespec[]){time, time}),
       "date its folder");
  close(place.folder);
}

static const char *next_name(DIR *listing) {
  for (struct dirent *entry; errno = 0, entry = readdir(listing);) {
    if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, ".."))
      return entry->d_name;
  }
  must(errno ? -1 : 0, "list a folder");
  return NULL;
}

static DIR *list(Place place, int depth) {
  if (depth > DEPTH_MAX)
    give_up(REFUSED, "folders nest more than %d deep", DEPTH_MAX);
  DIR *listing = fdopendir(open_folder(place));
  must(listing ? 0 : -1, "list a folder");
  return listing;
}

static bool clear_from(Place place, int depth) {
  if (!unlinkat(place.folder, place.name, 0))
    return true;
  if (errno == ENOENT)
    return false;
  must(errno == EISDIR ? 0 : -1, "replace it");
  DIR *listing = list(place, depth);
  for (Place inner = {.folder = dirfd(listing)};
       (inner.name = next_name(listing));)
    clear_from(inner, depth + 1);
  closedir(listing);
  must(unlinkat(place.folder, place.name, AT_REMOVEDIR), "replace it");
  return true;
}

bool clear(Place place) { return clear_from(place, 0); }

void make_opaque(int folder) {
  must(fsetxattr(folder, "trusted.overlay.opaque", "y", 1, 0),
       "make it opaque");
}

void make_whiteout(Place place) {
  struct timespec epoch[2] = {0};
  must(mknodat(place.folder, place.name, S_IFCHR, 0), "make a whiteout");
  must(utimensat(place.folder, place.name, epoch, AT_SYMLINK_NOFOLLOW),
       "date a whiteout");
  /* Without this, overlayfs lists the whiteouts of a folder that it has nothing
   * to merge with. */
  must(fsetxattr(place.folder, "trusted.overlay.origin", "", 0, 0),
       "mark its folder");
}

void hide_all_of(int lower) {
  Place own = {.folder = root};
  DIR *listing = list((Place){.folder = lower, .name = "."}, 0);
  struct stat about;
  while ((own.name = next_name(listing))) {
    if (fstatat(root, own.name, &about, AT_SYMLINK_NOFOLLOW) < 0) {
      make_whiteout(own);
    } else if (S_ISDIR(about.st_mode)) {
      int folder = open_folder(own);
      make_opaque(folder);
      close(folder);
    }
  }
  closedir(listing);
}

void mark_listed(int folder) {
  if (fremovexattr(folder, UNLISTED) < 0 && errno != ENODATA)
    must(-1, "mark it");
}

/* Links can lead deeper than any name in the archive, so real paths are
 * measured here. */
static void walk(Place place, char *path, size_t length, int depth,
                 bool hides_lower) {
  DIR *listing = list(place, depth);
  int folder = dirfd(listing);
  if (!fremovexattr(folder, UNLISTED) && !hides_lower)
    fwrite(path + 1, 1, length, stdout);
  hides_lower |= fgetxattr(folder, "trusted.overlay.opaque", NULL, 0) > 0;
  for (Place inner = {.folder = folder}; (inner.name = next_name(listing));) {
    size_t longer = length + sprintf(path + length, "/%s", inner.name);
    if (longer > PATH_BYTES_MAX)
      give_up(REFUSED, "a path is longer than %d bytes", PATH_BYTES_MAX);
    struct stat about;
    must(fstatat(folder, inner.name, &about, AT_SYMLINK_NOFOLLOW),
         "look at a file");
    if (S_ISDIR(about.st_mode))
      walk(inner, path, longer, depth + 1, hides_lower);
  }
  closedir(listing);
}

void print_unlisted(void) {
  char path[PATH_BYTES_MAX + NAME_MAX + 2] = "";
  walk((Place){.folder = root, .name = "."}, path, 0, 0, false);
  must(fflush(stdout), "print");
}
