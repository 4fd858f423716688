#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "init.h"

long must(long result, const char *what) {
  if (result >= 0) return result;
  char why[256];
  snprintf(why, sizeof why, "%s: %m", what);
  packing_fail(why);
  control_fail(why);
  dprintf(STDERR_FILENO, "rollbox-init: %s\n", why);
  _exit(1);
}

void write_file(const char *path, const char *format, ...) {
  int file = must(open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0644), path);
  va_list rest;
  va_start(rest, format);
  int result = vdprintf(file, format, rest), error = errno;
  va_end(rest);
  close(file);
  errno = error;
  must(result, path);
}

char *read_file(const char *path, char *text, size_t size) {
  int file = open(path, O_RDONLY | O_CLOEXEC);
  ssize_t count = read(file, text, size - 1);
  text[count > 0 ? count : 0] = '\0';
  close(file);
  return text;
}

void make_folder(const char *path) {
  if (mkdir(path, 0755) < 0 && errno != EEXIST) must(-1, path);
}

void mount_new(const char *type, const char *target, unsigned long flags, const char *options) {
  make_folder(target);
  must(mount(type, target, type, flags, options), target);
}

long long monotonic_us(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000LL + time.tv_nsec / 1000;
}

int open_port(const char *name) {
  for (int port = -1;; usleep(10000)) {
    glob_t found;
    if (glob("/sys/class/virtio-ports/*/name", 0, NULL, &found) != 0) continue;
    for (char **path = found.gl_pathv; *path && port < 0; path++) {
      char text[64], device[64] = "/dev/";
      read_file(*path, text, sizeof text);
      text[strcspn(text, "\n")] = '\0';
      if (strcmp(text, name) != 0) continue;
      sscanf(*path, "/sys/class/virtio-ports/%32[^/]", device + strlen(device));
      port = open(device, O_RDWR | O_NONBLOCK | O_CLOEXEC);
    }
    globfree(&found);
    if (port >= 0) return port;
  }
}
