// What is known about one path, as JSON.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "account.h"
#include "file_tool.h"

// Bytes that are no UTF-8 pass as they are, for the reader to replace.
void json_text(Bytes *out, const char *text) {
  put_u8(out, '"');
  for (const unsigned char *next = (const unsigned char *)text; *next; next++) {
    if (*next < ' ' || *next == '"' || *next == '\\') bytes_print(out, "\\u%04x", *next);
    else put_u8(out, *next);
  }
  put_u8(out, '"');
}

static void add_text(Bytes *out, const char *name, const char *text) {
  if (!text) return;
  bytes_print(out, ",\"%s\":", name);
  json_text(out, text);
}

static void add_target(Bytes *out, const char *path) {
  char target[PATH_MAX] = "";
  struct stat about;
  if (stat(path, &about) == 0) bytes_print(out, ",\"targetMode\":%u", about.st_mode);
  if (!realpath(path, target)) {
    ssize_t size = readlink(path, target, sizeof target - 1);
    target[MAX(size, 0)] = '\0';
  }
  add_text(out, "target", target);
}

static void add_metadata(Bytes *out, const char *path) {
  static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX + 1];
  ssize_t size = listxattr(path, names, sizeof names);
  bool any = false;
  for (char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
    if (strncmp(name, METADATA_PREFIX, strlen(METADATA_PREFIX))) continue;
    ssize_t value_size = getxattr(path, name, value, XATTR_SIZE_MAX);
    if (value_size < 0) continue;
    value[value_size] = '\0';
    bytes_print(out, "%s", any ? "," : ",\"metadata\":{");
    json_text(out, name + strlen(METADATA_PREFIX));
    put_u8(out, ':');
    json_text(out, value);
    any = true;
  }
  if (any) put_u8(out, '}');
}

void json_entry(Bytes *out, const char *path, const struct stat *about) {
  bytes_print(out, "{\"path\":");
  json_text(out, path);
  bytes_print(out, ",\"mode\":%u,\"size\":%lld,\"modifiedMs\":%.0f,\"uid\":%u,\"gid\":%u", about->st_mode,
              (long long)about->st_size, about->st_mtim.tv_sec * 1e3 + about->st_mtim.tv_nsec / 1000000,
              about->st_uid, about->st_gid);
  add_text(out, "owner", user_name(about->st_uid));
  add_text(out, "group", group_name(about->st_gid));
  if (S_ISLNK(about->st_mode)) add_target(out, path);
  add_metadata(out, path);
  put_u8(out, '}');
}
