// Growable byte buffers, and the little-endian fields of replies.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Bytes that belong to someone else.
typedef struct {
  const char *data;
  size_t size;
} Span;

// All zeros is an empty buffer, and an empty buffer holds no memory.
typedef struct {
  char *data;
  size_t size, capacity;
} Bytes;

// Ends the guest, which the host reports as a lost sandbox. Never for something that a workload can cause.
_Noreturn void die(const char *what);
// Zeroed memory.
void *allocate(size_t size);

// Makes room for `more` bytes and returns where they go. The caller adds to `size`.
char *bytes_room(Bytes *bytes, size_t more);
void bytes_add(Bytes *bytes, const void *data, size_t size);
void bytes_print(Bytes *bytes, const char *format, ...) __attribute__((format(printf, 2, 3)));
void bytes_drop(Bytes *bytes, size_t count);
void bytes_free(Bytes *bytes);
// Writes and drops as much as `fd` takes without blocking. False if it will never take more.
bool bytes_flush(Bytes *bytes, int fd);

void put_u8(Bytes *bytes, uint8_t value);
void put_u32(Bytes *bytes, uint32_t value);
void put_u64(Bytes *bytes, uint64_t value);
void put_span(Bytes *bytes, Span span);

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
