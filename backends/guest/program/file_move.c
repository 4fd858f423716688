// rename() refuses to leave a file system, and an overlay refuses to rename a folder of a lower layer.
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "file_tool.h"
#include "loop.h"

static char chunk[XATTR_SIZE_MAX];

static int checked(int result, const char *path) {
  if (result < 0) tool_fail(path);
  return result;
}

static void copy_content(const char *from, const char *to) {
  int source = checked(open(from, O_RDONLY | O_NOFOLLOW | O_NONBLOCK), from);
  int copy = checked(open(to, O_WRONLY | O_CREAT | O_EXCL, 0600), to);
  for (int count; (count = checked(read(source, chunk, sizeof chunk), from)) > 0;) {
    if (write_all(copy, chunk, count)) continue;
    int error = errno;
    unlink(to);
    errno = error;
    tool_fail(to);
  }
  close(source);
  checked(close(copy), to);
}

static void copy_link(const char *from, const char *to) {
  chunk[checked(readlink(from, chunk, PATH_MAX), from)] = '\0';
  checked(symlink(chunk, to), to);
}

static void move_children(const char *from, const char *to) {
  struct dirent **names;
  int count = checked(scandir(from, &names, NULL, NULL), from);
  for (int index = 0; index < count; index++) {
    const char *name = names[index]->d_name;
    if (strcmp(name, ".") && strcmp(name, "..")) {
      char *child = path_join(from, name), *place = path_join(to, name);
      move_path(child, place);
      free(child);
      free(place);
    }
    free(names[index]);
  }
  free(names);
}

// As with mv(1), extended attributes go along as far as the other file system takes them.
static void copy_attributes(const char *from, const char *to, const struct stat *about) {
  static char names[XATTR_LIST_MAX];
  checked(lchown(to, about->st_uid, about->st_gid), to);
  if (!S_ISLNK(about->st_mode)) checked(chmod(to, about->st_mode & 07777), to);
  ssize_t size = llistxattr(from, names, sizeof names);
  for (char *name = names; name < names + MAX(size, 0); name += strlen(name) + 1) {
    ssize_t value_size = lgetxattr(from, name, chunk, sizeof chunk);
    if (value_size >= 0) lsetxattr(to, name, chunk, value_size, 0);
  }
  struct timespec times[2] = {about->st_atim, about->st_mtim};
  checked(utimensat(AT_FDCWD, to, times, AT_SYMLINK_NOFOLLOW), to);
}

// Between file systems, rename() does not get as far as noticing this.
static bool is_inside(const char *path, const struct stat *folder) {
  char *up = path_join(path, "");
  *strrchr(up, '/') = '\0';
  char *real = realpath(*up ? up : "/", NULL);
  bool inside = false;
  for (char *slash = real ? strchr(real, '\0') : NULL; slash && !inside; slash = strrchr(real, '/')) {
    struct stat about;
    *slash = '\0';
    inside = stat(*real ? real : "/", &about) == 0 && about.st_dev == folder->st_dev &&
             about.st_ino == folder->st_ino;
  }
  free(up);
  free(real);
  return inside;
}

void move_path(const char *from, const char *to) {
  if (rename(from, to) == 0) return;
  if (errno != EXDEV) tool_fail(from);
  struct stat about;
  checked(lstat(from, &about), from);
  bool is_folder = S_ISDIR(about.st_mode);
  if (is_folder && is_inside(to, &about)) {
    errno = EINVAL;
    tool_fail(from);
  }
  if ((is_folder ? rmdir(to) : unlink(to)) < 0 && errno != ENOENT) tool_fail(to);
  if (is_folder) {
    checked(mkdir(to, 0700), to);
    move_children(from, to);
  } else if (S_ISREG(about.st_mode)) {
    copy_content(from, to);
  } else if (S_ISLNK(about.st_mode)) {
    copy_link(from, to);
  } else {
    checked(mknod(to, about.st_mode, about.st_rdev), to);
  }
  copy_attributes(from, to, &about);
  checked(remove(from), from);
}
