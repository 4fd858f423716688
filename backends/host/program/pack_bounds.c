/* Keeps a pack within its memory and other bounds, whatever the tree holds. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

enum { MEMORY_BYTES_MAX = 256 << 20 };

struct bounds bounds;

void read_bounds(char **args) {
  bounds = (struct bounds){.bytes = atoll(args[0]),
                           .padding_bytes = atoll(args[1]),
                           .entries = atoll(args[2]),
                           .depth = atoll(args[3]),
                           .spare_bytes = atoll(args[4]),
                           .deadline_ms = now_ms() + atoll(args[5])};
}

void read_uuid(const char *text, uint8_t uuid[16]) {
  memset(uuid, 0, 16);
  for (size_t index = 0; index < 16 && index < strlen(text) / 2; index++) {
    sscanf(text + 2 * index, "%2hhx", &uuid[index]);
  }
}

void *resize(void *memory, size_t size) {
  if (!(memory = realloc(memory, size))) must(-1, "memory");
  return memory;
}

char *duplicate(const char *text) { return strcpy(resize(NULL, strlen(text) + 1), text); }

uint64_t now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000ULL + now.tv_nsec / 1000000;
}

long unless_changed(long result, const char *what) {
  if (result < 0 && (errno == ENOENT || errno == ELOOP || errno == ENOTDIR)) conclude("changed");
  return must(result, what);
}

void count_memory(int64_t bytes) {
  static int64_t held;
  if ((held += bytes) > MEMORY_BYTES_MAX) conclude("names");
}

void count_padding(uint64_t bytes) {
  static uint64_t padding;
  if ((padding += bytes) > bounds.padding_bytes) conclude("holes");
}
