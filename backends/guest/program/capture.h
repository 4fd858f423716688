// One output stream, cut to a limit: its first half is kept, and the rest is a ring that holds the latest
// bytes.
#pragma once
#include "bytes.h"

typedef struct {
  char *data;
  size_t capacity, limit;
  uint64_t size;  // all that was written, kept or not
} Capture;

void capture_add(Capture *capture, const char *data, size_t size);
// Kept bytes from `*offset` on, in one piece. Moves `*offset` past any that were dropped.
Span capture_piece(const Capture *capture, uint64_t *offset, size_t size_max);
void capture_clear(Capture *capture);
