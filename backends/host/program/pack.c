/*
 * Packs an overlay's writable folder as a layer, alone or merged with the layer right below it.
 *
 * The tree is a workload's. Every call names one entry of an open folder and follows no link, so no path is
 * too long and none leads outside. Only regular files and folders are opened.
 */
#include "pack.h"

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
#include <unistd.h>

#include "erofs.h"
#include "launcher.h"

static struct folder root;
static uint64_t entry_count;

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
    count_memory(ENTRY_OVERHEAD + strlen(found->d_name));
    check_bounds(0, 0);
  }
  if (errno) must(-1, "list");
  closedir(stream);
}

static void forget(char *name) {
  count_memory(-(ENTRY_OVERHEAD + strlen(name)));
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
  count_memory(attributes.xattr_bytes);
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
        struct folder child =
            is_upper ? open_upper(root, folder, entry->name) : look_below(folder, entry->name);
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
  count_memory(-attributes.xattr_bytes);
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
  uint8_t uuid[16];
  read_uuid(args[3], uuid);
  set_id_range(atol(args[4]), atol(args[5]));
  read_bounds(args + 6);

  /* The launcher ends with the daemon. */
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "prctl");
  /* Each level of the tree keeps up to two folders open. */
  struct rlimit files;
  must(getrlimit(RLIMIT_NOFILE, &files), "open files");
  files.rlim_cur = files.rlim_max;
  must(setrlimit(RLIMIT_NOFILE, &files), "open files");

  int output = bounds.output = must(open(file, O_WRONLY), file);
  root.upper = must(open(upper, O_RDONLY | O_DIRECTORY | O_NOATIME), upper);
  int earlier = *lower ? must(open(lower, O_RDONLY | O_DIRECTORY), lower) : -1;
  if (is_unchanged(root.upper, earlier)) conclude("unchanged");
  bool must_merge = strcmp(args[12], "merge") == 0;
  if (must_merge && earlier < 0) conclude("layers");
  root.lower = must_merge ? earlier : -1;
  root.below = &ROOT_PATH;
  open_layers_below(args[13]);
  erofs_begin(output);
  erofs_end(pack_folder(root, "", NULL, 0, 0), uuid);
  must(close(output), file);
  conclude("packed");
}
