#include "bytes.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "fields are copied in the machine's own order");

void die(const char *what) {
  dprintf(2, "rollbox-guest: %s (errno %d)\n", what, errno);
  _exit(125);
}

void *allocate(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) die("out of memory");
  return memory;
}

char *bytes_room(Bytes *bytes, size_t more) {
  if (!bytes->data || bytes->capacity - bytes->size < more) {
    bytes->capacity = MAX(bytes->size + more, MAX(2 * bytes->capacity, 256));
    bytes->data = realloc(bytes->data, bytes->capacity);
    if (!bytes->data) die("out of memory");
  }
  return bytes->data + bytes->size;
}

void bytes_add(Bytes *bytes, const void *data, size_t size) {
  if (size == 0) return;
  memcpy(bytes_room(bytes, size), data, size);
  bytes->size += size;
}

void bytes_print(Bytes *bytes, const char *format, ...) {
  va_list values;
  va_start(values, format);
  char *text;
  int size = vasprintf(&text, format, values);
  va_end(values);
  if (size < 0) die("out of memory");
  bytes_add(bytes, text, size);
  free(text);
}

void bytes_drop(Bytes *bytes, size_t count) {
  if (count == bytes->size) {
    bytes_free(bytes);
  } else if (count > 0) {
    bytes->size -= count;
    memmove(bytes->data, bytes->data + count, bytes->size);
  }
}

void bytes_free(Bytes *bytes) {
  free(bytes->data);
  *bytes = (Bytes){0};
}

bool bytes_flush(Bytes *bytes, int fd) {
  if (bytes->size == 0) return true;
  ssize_t count = write(fd, bytes->data, bytes->size);
  if (count < 0) return errno == EAGAIN || errno == EINTR;
  bytes_drop(bytes, count);
  return true;
}

void put_u8(Bytes *bytes, uint8_t value) { bytes_add(bytes, &value, sizeof value); }
void put_u32(Bytes *bytes, uint32_t value) { bytes_add(bytes, &value, sizeof value); }
void put_u64(Bytes *bytes, uint64_t value) { bytes_add(bytes, &value, sizeof value); }

void put_span(Bytes *bytes, Span span) {
  put_u32(bytes, span.size);
  bytes_add(bytes, span.data, span.size);
}
