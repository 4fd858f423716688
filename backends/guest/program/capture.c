#include "capture.h"

#include <stdlib.h>
#include <string.h>

static size_t head_size(const Capture *capture) { return capture->limit - capture->limit / 2; }

// Where the byte at `offset` of the stream is kept. Past the head, there must be a ring.
static size_t place_of(const Capture *capture, uint64_t offset) {
  size_t head = head_size(capture);
  return offset < head ? offset : head + (offset - head) % (capture->limit / 2);
}

void capture_add(Capture *capture, const char *data, size_t size) {
  uint64_t end = capture->size + size;
  if (capture->capacity < MIN(end, capture->limit)) {
    capture->capacity = MIN(MAX(end, 2 * capture->capacity), capture->limit);
    capture->data = realloc(capture->data, capture->capacity);
    if (!capture->data) die("out of memory");
  }
  for (uint64_t offset = capture->size; offset < end;) {
    if (offset >= head_size(capture) && capture->limit < 2) break;
    size_t place = place_of(capture, offset);
    size_t count = MIN(end - offset, capture->limit - place);
    memcpy(capture->data + place, data, count);
    data += count;
    offset += count;
  }
  capture->size = end;
}

Span capture_piece(const Capture *capture, uint64_t *offset, size_t size_max) {
  uint64_t end = capture->size;
  if (capture->size > capture->limit) {
    if (*offset < head_size(capture)) end = head_size(capture);
    else *offset = MAX(*offset, capture->size - capture->limit / 2);
  }
  if (*offset >= end) return (Span){"", 0};
  size_t place = place_of(capture, *offset);
  return (Span){capture->data + place, MIN(MIN(end - *offset, capture->limit - place), size_max)};
}

void capture_clear(Capture *capture) {
  free(capture->data);
  *capture = (Capture){.limit = capture->limit};
}
