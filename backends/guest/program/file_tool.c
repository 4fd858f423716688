#include "file_tool.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "account.h"
#include "file_calls.h"
#include "loop.h"

static Account owner;
static Bytes out;

static void flush(void) {
  if (!write_all(1, out.data, out.size)) exit(1);
  out.size = 0;
}

void tool_fail(const char *path) {
  bytes_print(&out, "{\"errno\":%d,\"path\":", errno);
  json_text(&out, path);
  bytes_print(&out, "}\n");
  flush();
  exit(1);
}

static _Noreturn void fail_with(int error, const char *path) {
  errno = error;
  tool_fail(path);
}

char *path_join(const char *folder, const char *name) {
  char *path;
  bool apart = *folder && *name && strchr(folder, '\0')[-1] != '/';
  if (asprintf(&path, "%s%s%s", folder, apart ? "/" : "", name) < 0) fail_with(ENOMEM, folder);
  return path;
}

static const char *resolve(const char *path) {
  if (*path == '/') return path;
  const char *within = under_home(path);
  return path_join(home_of(&owner), within ? within : path);
}

static void print_entry(const char *path) {
  struct stat about;
  if (lstat(path, &about) < 0) tool_fail(path);
  json_entry(&out, path, &about);
  bytes_print(&out, "\n");
}

static int is_listed(const struct dirent *entry) {
  return strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..");
}

// A link is followed only where the listing begins.
static void list(const char *folder, long depth, bool first, long *entries_left) {
  struct dirent **names;
  int count = scandir(folder, &names, is_listed, alphasort);
  if (count < 0 && !first && errno == ENOENT) return;
  if (count < 0) tool_fail(folder);
  for (int index = 0; index < count; index++) {
    char *path = path_join(folder, names[index]->d_name);
    struct stat about;
    if (lstat(path, &about) == 0) {
      if (--*entries_left < 0) fail_with(E2BIG, folder);
      json_entry(&out, path, &about);
      bytes_print(&out, "\n");
      if (out.size > 64 << 10) flush();
      if (depth > 1 && S_ISDIR(about.st_mode)) list(path, depth - 1, false, entries_left);
    } else if (errno != ENOENT) {
      tool_fail(path);
    }
    free(path);
    free(names[index]);
  }
  free(names);
}

static void make_folder(const char *path) {
  struct stat about;
  if (stat(path, &about) == 0) fail_with(S_ISDIR(about.st_mode) ? EEXIST : ENOTDIR, path);
  if (!make_folders(path, owner.uid, owner.gid)) tool_fail(path);
  print_entry(path);
}

static void move(const char *from, const char *to) {
  if (lstat(from, &(struct stat){0}) < 0) tool_fail(from);
  char *parent = path_join(to, "");
  *strrchr(parent, '/') = '\0';
  if (!make_folders(parent, owner.uid, owner.gid)) tool_fail(parent);
  move_path(from, to);
  print_entry(to);
}

// Each of `pairs` is NAME=VALUE.
static void label(const char *path, char **pairs) {
  for (; *pairs; pairs++) {
    char *value = *pairs, *name;
    if (asprintf(&name, METADATA_PREFIX "%s", strsep(&value, "=")) < 0 || !value) fail_with(EINVAL, path);
    if (setxattr(path, name, value, strlen(value), 0) < 0) tool_fail(path);
  }
  print_entry(path);
}

void file_tool(int count, char **words) {
  if (count < 3) fail_with(EINVAL, "");
  const char *verb = words[1];
  if (!strcmp(verb, "collect")) {
    collect_events(words[2]);
    exit(0);
  }
  if (!find_account(words[0], &owner)) fail_with(0, words[0]);
  const char *path = resolve(words[2]);
  if (!strcmp(verb, "resolve")) {
    json_text(&out, path);
    bytes_print(&out, "\n");
  } else if (!strcmp(verb, "stat")) {
    print_entry(path);
  } else if (!strcmp(verb, "list") && count == 5) {
    list(path, atol(words[3]), true, &(long){atol(words[4])});
  } else if (!strcmp(verb, "mkdir")) {
    make_folder(path);
  } else if (!strcmp(verb, "move") && count == 4) {
    move(path, resolve(words[3]));
  } else if (!strcmp(verb, "label")) {
    label(path, words + 3);
  } else if (!strcmp(verb, "watch") && count >= 5) {
    watch_folder(path, !strcmp(words[3], "tree"), !strcmp(words[4], "entries"), words[5]);
  } else {
    fail_with(EINVAL, verb);
  }
  flush();
  exit(0);
}
