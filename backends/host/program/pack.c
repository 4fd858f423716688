/*
 * Packs an overlay's writable folder as a layer, alone or merged with the layer right below it.
 *
 * The tree is a workload's. Every call names one entry of an open folder and follows no link, so no path is
 * too long and none leads outside. Only regular files and folders are opened.
 */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "erofs.h"
#include "launcher.h"

enum { LOOK_EVERY_MS = 20, LOOK_ABOVE_BYTES = 1 << 20, LISTED_BYTES_MAX = 256 << 20, ENTRY_OVERHEAD = 64 };
enum { READ_FLAGS = O_RDONLY | O_NOFOLLOW | O_NOATIME | O_NONBLOCK | O_NOCTTY };

static struct { uint64_t bytes, entries, depth, spare_bytes, deadline_ms; } bounds;
static int output;
static uint64_t entry_count, listed_bytes;

void conclude(const char *verdict) {
  dprintf(STDOUT_FILENO, "%s", verdict);
  _exit(0);
}

void *resize(void *memory, size_t size) {
  if (!(memory = realloc(memory, size))) must(-1, "memory");
  return memory;
}

static char *duplicate(const char *text) { return strcpy(resize(NULL, strlen(text) + 1), text); }

static uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

void check_bounds(uint64_t total, uint64_t coming) {
  static uint64_t next_look_ms;
  if (total > bounds.bytes) conclude("bytes");
  uint64_t now = now_ms();
  if (now < next_look_ms && coming < LOOK_ABOVE_BYTES) return;
  next_look_ms = now + LOOK_EVERY_MS;
  struct stat file;
  struct statvfs disk;
  must(fstat(output, &file), "output");
  must(fstatvfs(output, &disk), "output");
  if (file.st_nlink == 0) conclude("abandoned");
  if ((uint64_t)disk.f_bavail * disk.f_frsize < bounds.spare_bytes + coming) conclude("no-room");
  if (now > bounds.deadline_ms) conclude("late");
}

/* The workload is frozen, but its guest may be finishing a file call. */
static long unless_changed(long result, const char *what) {
  if (result < 0 && (errno == ENOENT || errno == ELOOP || errno == ENOTDIR)) conclude("changed");
  return must(result, what);
}

/* A path in the layers that stay below the new one. */
struct path {
  const struct path *parent;
  const char *name;
};
static const struct path ROOT_PATH;

/* What the overlay shows as one folder: its part in each layer, or -1, and where it goes on, or NULL. */
struct folder {
  int upper, lower;
  const struct path *below;
};
static struct folder root;

static const struct path *extend(const struct path *parent, const char *name) {
  if (!parent) return NULL;
  struct path *path = resize(NULL, sizeof *path);
  *path = (struct path){parent, duplicate(name)};
  if ((listed_bytes += ENTRY_OVERHEAD + strlen(name)) > LISTED_BYTES_MAX) conclude("names");
  return path;
}

/* The overlay's note of that name on a folder, for the caller to free, or NULL. */
static char *read_note(int folder, const char *name) {
  static char text[XATTR_SIZE_MAX + 1];
  long size = fgetxattr(folder, name, text, XATTR_SIZE_MAX);
  if (size < 0 && (errno == ENODATA || errno == ENOTSUP)) return NULL;
  text[must(size, name)] = '\0';
  return duplicate(text);
}

static bool is_opaque(int folder) {
  char *note = read_note(folder, OVERLAY_XATTR "opaque");
  bool opaque = note && strcmp(note, "y") == 0;
  free(note);
  return opaque;
}

/* Looks a name up below the writable layer, as the kernel's ovl_lookup does. */
static struct folder look_below(struct folder parent, const char *name) {
  errno = EINVAL;
  if (strcmp(name, "..") == 0) must(-1, "redirect");
  int lower = parent.lower < 0 ? -1 : openat(parent.lower, name, READ_FLAGS | O_DIRECTORY);
  if (parent.lower < 0 || (lower < 0 && errno == ENOENT))
    return (struct folder){-1, -1, extend(parent.below, name)};
  if (lower < 0 && (errno == ENOTDIR || errno == ELOOP)) return (struct folder){-1, -1, NULL};
  if (is_opaque(must(lower, "open a folder"))) return (struct folder){-1, lower, NULL};
  char *redirect = read_note(lower, OVERLAY_XATTR "redirect"), *rest;
  if (!redirect) return (struct folder){-1, lower, extend(parent.below, name)};
  const struct path *below = *redirect == '/' ? &ROOT_PATH : parent.below;
  for (char *part = redirect; (part = strtok_r(part, "/", &rest)); part = NULL) below = extend(below, part);
  free(redirect);
  return (struct folder){-1, lower, below};
}

static struct folder open_upper(struct folder parent, const char *name) {
  int upper = unless_changed(openat(parent.upper, name, READ_FLAGS | O_DIRECTORY), "open a folder");
  if (is_opaque(upper)) return (struct folder){upper, -1, NULL};
  char *redirect = read_note(upper, OVERLAY_XATTR "redirect"), *rest;
  if (!redirect) redirect = duplicate(name);
  struct folder found = *redirect == '/' ? root : parent;
  int passed = -1;
  for (char *part = redirect; (part = strtok_r(part, "/", &rest)); part = NULL) {
    found = look_below(found, part);
    if (passed >= 0) close(passed);
    passed = found.lower;
  }
  free(redirect);
  found.upper = upper;
  return found;
}

/* Says where the folder goes on in the layers below, if that is not under its own name in its parent. */
static void add_notes(struct attributes *attributes, const struct path *below, const struct path *parent,
                      const char *name) {
  static char text[XATTR_SIZE_MAX];
  if (!below) {
    erofs_add_xattr(attributes, OVERLAY_XATTR "opaque", "y", 1);
  } else if (below->parent != parent) {
    char *end = text + sizeof text, *start = end;
    for (; below->parent; below = below->parent) {
      size_t length = strlen(below->name);
      if ((size_t)(start - text) <= length) conclude("xattrs");
      start = memcpy(start - length, below->name, length);
      *--start = '/';
    }
    erofs_add_xattr(attributes, OVERLAY_XATTR "redirect", start, end - start);
  } else if (strcmp(below->name, name) != 0) {
    erofs_add_xattr(attributes, OVERLAY_XATTR "redirect", below->name, strlen(below->name));
  }
}

struct listing {
  struct member *entries;
  size_t count, room;
};

static void list_into(struct listing *listing, int folder) {
  if (folder < 0) return;
  DIR *stream = fdopendir(must(openat(folder, ".", READ_FLAGS), "list"));
  if (!stream) must(-1, "list");
  for (struct dirent *found; errno = 0, (found = readdir(stream));) {
    if (listing->count == listing->room) {
      listing->entries =
          resize(listing->entries, (listing->room = 2 * listing->room + 8) * sizeof(struct member));
    }
    listing->entries[listing->count++] = (struct member){.name = duplicate(found->d_name)};
    if ((listed_bytes += ENTRY_OVERHEAD + strlen(found->d_name)) > LISTED_BYTES_MAX) conclude("names");
    check_bounds(0, 0);
  }
  if (errno) must(-1, "list");
  closedir(stream);
}

static void forget(char *name) {
  listed_bytes -= ENTRY_OVERHEAD + strlen(name);
  free(name);
}

static int by_name(const void *one, const void *other) {
  return strcmp(((const struct member *)one)->name, ((const struct member *)other)->name);
}

/* Sorted, with each name once. */
static struct listing list(struct folder folder) {
  struct listing listing = {0};
  list_into(&listing, folder.upper);
  list_into(&listing, folder.lower);
  if (listing.count < 2) conclude("changed");
  qsort(listing.entries, listing.count, sizeof(struct member), by_name);
  size_t kept = 1;
  for (struct member *entry = listing.entries + 1; entry < listing.entries + listing.count; entry++) {
    if (by_name(entry, listing.entries + kept - 1) == 0)
      forget(entry->name);
    else
      listing.entries[kept++] = *entry;
  }
  listing.count = kept;
  if ((entry_count += kept - 2) > bounds.entries) conclude("entries");
  return listing;
}

/* Of a file in the current folder that is no folder itself. */
static uint64_t pack_content(const char *name, const struct stat *stat) {
  static char target[PATH_MAX];
  struct attributes attributes = read_attributes(name, stat);
  uint64_t inode;
  if (S_ISREG(stat->st_mode)) {
    int file = unless_changed(open(name, READ_FLAGS), "open a file");
    inode = erofs_write_file(&attributes, file);
    struct stat after;
    must(fstat(file, &after), "stat");
    if (after.st_ino != stat->st_ino || after.st_size != stat->st_size ||
        memcmp(&after.st_mtim, &stat->st_mtim, sizeof after.st_mtim) != 0) {
      conclude("changed");
    }
    close(file);
  } else if (S_ISLNK(stat->st_mode)) {
    inode =
        erofs_write_link(&attributes, target, unless_changed(readlink(name, target, sizeof target), "link"));
  } else {
    inode = erofs_write_special(&attributes);
  }
  free(attributes.xattrs);
  return inode;
}

struct linked {
  uint64_t device, source, inode;
};

static int by_source(const void *one, const void *other) {
  return memcmp(one, other, offsetof(struct linked, inode));
}

static uint64_t pack_file(const char *name, const struct stat *stat) {
  static void *seen;
  if (stat->st_nlink < 2) return pack_content(name, stat);
  struct linked *file = resize(NULL, sizeof *file);
  *file = (struct linked){stat->st_dev, stat->st_ino, 0};
  struct linked **known = tsearch(file, &seen, by_source);
  if (!known) must(-1, "memory");
  if (*known == file) return file->inode = pack_content(name, stat);
  free(file);
  return (*known)->inode;
}

static struct attributes folder_attributes(int folder) {
  struct stat stat;
  must(fchdir(folder), "enter");
  must(fstat(folder, &stat), "stat");
  return read_attributes(".", &stat);
}

static uint64_t pack_folder(struct folder folder, const char *name, const struct path *parent_below,
                            uint64_t parent_inode, uint64_t depth) {
  if (depth > bounds.depth) conclude("depth");
  struct attributes attributes = folder_attributes(folder.upper >= 0 ? folder.upper : folder.lower);
  if (depth == 0)
    erofs_add_xattr(&attributes, SNAPSHOT_MARK, "1", 1);
  else
    add_notes(&attributes, folder.below, parent_below, name);
  /* Without it, a folder that no other layer has would list its whiteouts. */
  erofs_add_xattr(&attributes, OVERLAY_XATTR "origin", "", 0);
  struct listing listing = list(folder);
  struct place place = erofs_place_folder(&attributes, listing.entries, listing.count);
  uint64_t inode = erofs_number(place);
  /* The folders on the way down are all in memory at once. */
  if ((listed_bytes += attributes.xattr_bytes) > LISTED_BYTES_MAX) conclude("names");
  attributes.stat.st_nlink = 0;

  for (struct member *entry = listing.entries; entry < listing.entries + listing.count; entry++) {
    check_bounds(0, 0);
    struct stat stat = {.st_mode = S_IFDIR};
    if (strcmp(entry->name, ".") == 0) {
      entry->inode = inode;
    } else if (strcmp(entry->name, "..") == 0) {
      entry->inode = depth == 0 ? inode : parent_inode;
    } else {
      bool is_upper =
          folder.upper >= 0 && fstatat(folder.upper, entry->name, &stat, AT_SYMLINK_NOFOLLOW) == 0;
      if (!is_upper && folder.upper >= 0 && (errno != ENOENT || folder.lower < 0)) unless_changed(-1, "stat");
      if (!is_upper) unless_changed(fstatat(folder.lower, entry->name, &stat, AT_SYMLINK_NOFOLLOW), "stat");
      if (S_ISDIR(stat.st_mode)) {
        struct folder child = is_upper ? open_upper(folder, entry->name) : look_below(folder, entry->name);
        entry->inode = pack_folder(child, entry->name, folder.below, inode, depth + 1);
        if (child.upper >= 0) close(child.upper);
        if (child.lower >= 0) close(child.lower);
      } else {
        must(fchdir(is_upper ? folder.upper : folder.lower), "enter");
        entry->inode = pack_file(entry->name, &stat);
      }
    }
    entry->mode = stat.st_mode;
    if (S_ISDIR(stat.st_mode)) attributes.stat.st_nlink++;
  }

  erofs_write_folder(place, &attributes, listing.entries, listing.count);
  for (size_t index = 0; index < listing.count; index++) forget(listing.entries[index].name);
  listed_bytes -= attributes.xattr_bytes;
  free(listing.entries);
  free(attributes.xattrs);
  return inode;
}

/* Whether the writable folder is empty, with the root that it took from `inherited`. Times alone do not
 * count. */
static bool is_unchanged(int upper, int inherited) {
  DIR *stream = fdopendir(must(openat(upper, ".", READ_FLAGS), "list"));
  if (!stream) must(-1, "list");
  int count = 0;
  for (errno = 0; count < 3 && readdir(stream);) count++;
  if (errno) must(-1, "list");
  closedir(stream);
  if (count > 2) return false;
  struct attributes first = {.stat.st_mode = S_IFDIR | 0755}, now = folder_attributes(upper);
  if (inherited >= 0) first = folder_attributes(inherited);
  return now.stat.st_mode == first.stat.st_mode && now.stat.st_uid == first.stat.st_uid &&
         now.stat.st_gid == first.stat.st_gid && now.xattr_bytes == first.xattr_bytes &&
         (now.xattr_bytes == 0 || memcmp(now.xattrs, first.xattrs, now.xattr_bytes) == 0);
}

/* Prints one word, which packing.ts explains. */
void pack_layer(char **args) {
  const char *upper = args[0], *lower = args[1], *file = args[2];
  uint8_t uuid[16] = {0};
  for (size_t index = 0; index < sizeof uuid && index < strlen(args[3]) / 2; index++) {
    sscanf(args[3] + 2 * index, "%2hhx", &uuid[index]);
  }
  set_id_range(atol(args[4]), atol(args[5]));
  bounds = (typeof(bounds)){atoll(args[6]), atoll(args[7]), atoll(args[8]), atoll(args[9]),
                            now_ms() + atoll(args[10])};

  /* The launcher ends with the daemon. */
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  /* Each level of the tree keeps up to two folders open. */
  struct rlimit files;
  must(getrlimit(RLIMIT_NOFILE, &files), "open files");
  files.rlim_cur = files.rlim_max;
  must(setrlimit(RLIMIT_NOFILE, &files), "open files");

  output = must(open(file, O_WRONLY | O_NOFOLLOW), file);
  root.upper = must(open(upper, O_RDONLY | O_DIRECTORY | O_NOATIME), upper);
  int earlier = *lower ? must(open(lower, O_RDONLY | O_DIRECTORY), lower) : -1;
  if (is_unchanged(root.upper, earlier)) conclude("unchanged");
  bool must_merge = strcmp(args[11], "merge") == 0;
  if (must_merge && earlier < 0) conclude("layers");
  root.lower = must_merge ? earlier : -1;
  root.below = &ROOT_PATH;
  erofs_begin(output);
  erofs_end(pack_folder(root, "", NULL, 0, 0), uuid);
  must(close(output), file);
  conclude("packed");
}
