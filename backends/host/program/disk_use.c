/* Measures a writable layer while its workload changes it. What vanishes meanwhile is left out. */
#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"

/* A tree can be made to grow as fast as it is walked. */
enum { WALK_SECONDS_MAX = 30 };

static double bytes, inodes;
static double changed_at_ms;

/* A folder to enter, or with no name, the way back up to the folder `parent`. */
static struct move {
  char *name;
  ino_t parent;
} * moves;
static size_t move_count, move_room;

static void *need(void *memory) {
  if (!memory) must(-1, "memory");
  return memory;
}

static void push(struct move move) {
  if (move_count == move_room) moves = need(realloc(moves, (move_room = 2 * move_room + 64) * sizeof *moves));
  moves[move_count++] = move;
}

/* Each name of a file counts for its share. */
static void count(const struct stat *about) {
  double names = S_ISDIR(about->st_mode) || about->st_nlink == 0 ? 1 : about->st_nlink;
  bytes += 512.0 * about->st_blocks / names;
  inodes += 1 / names;
  double at_ms = 1e3 * about->st_ctim.tv_sec + about->st_ctim.tv_nsec / 1e6;
  if (at_ms > changed_at_ms) changed_at_ms = at_ms;
}

static void read_folder(DIR *folder) {
  struct stat about;
  for (struct dirent *entry; (entry = readdir(folder));) {
    if (!strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..")) continue;
    if (fstatat(dirfd(folder), entry->d_name, &about, AT_SYMLINK_NOFOLLOW) < 0) continue;
    count(&about);
    if (S_ISDIR(about.st_mode)) push((struct move){.name = need(strdup(entry->d_name))});
  }
}

static DIR *open_folder(int parent, const char *name) {
  int folder = openat(parent, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_NOATIME);
  return folder < 0 ? NULL : need(fdopendir(folder));
}

static ino_t inode_of(DIR *folder) {
  struct stat about;
  must(fstat(dirfd(folder), &about), "fstat");
  return about.st_ino;
}

/* Holds one folder open at a time, so no tree is too deep for it. */
static void walk(const char *path) {
  DIR *folder = open_folder(AT_FDCWD, path);
  if (folder) read_folder(folder);
  for (time_t deadline = time(NULL) + WALK_SECONDS_MAX; move_count > 0 && time(NULL) < deadline;) {
    struct move move = moves[--move_count];
    DIR *next = open_folder(dirfd(folder), move.name ? move.name : "..");
    /* A folder that was moved leads up to somewhere else, in the end out of this sandbox's layer. */
    if (!move.name && (!next || inode_of(next) != move.parent)) return;
    if (next && move.name) {
      push((struct move){.parent = inode_of(folder)});
      read_folder(next);
    }
    free(move.name);
    if (!next) continue;
    closedir(folder);
    folder = next;
  }
}

static int compare(const void *left, const void *right) { return (left > right) - (left < right); }

/* Files that have no name any more, and that a process has open or mapped. */
static void count_nameless(int pid, const char *list) {
  static void *seen;
  char path[320];
  snprintf(path, sizeof path, "/proc/%d/%s", pid, list);
  DIR *links = opendir(path);
  if (!links) return;
  for (struct dirent *entry; (entry = readdir(links));) {
    struct stat about;
    struct statfs system;
    snprintf(path, sizeof path, "/proc/%d/%s/%s", pid, list, entry->d_name);
    if (stat(path, &about) < 0 || !S_ISREG(about.st_mode) || about.st_nlink > 0) continue;
    if (statfs(path, &system) < 0 || system.f_type != OVERLAYFS_SUPER_MAGIC) continue;
    if (tfind((void *)about.st_ino, &seen, compare)) continue;
    need(tsearch((void *)about.st_ino, &seen, compare));
    count(&about);
  }
  closedir(links);
}

void measure_disk(char **args) {
  walk(args[0]);
  FILE *processes = fopen(args[1], "r");
  for (int pid; processes && fscanf(processes, "%d", &pid) == 1;) {
    count_nameless(pid, "fd");
    count_nameless(pid, "map_files");
  }
  dprintf(STDOUT_FILENO, "%.0f %.0f %.0f", bytes, inodes, changed_at_ms);
}
