#include "request.h"

#include <string.h>

// After its first failure a reader gives zeros, so `ok` needs checking only at the end.
typedef struct {
  Span rest;
  bool ok;
} Reader;

static Span take(Reader *reader, size_t size) {
  if (!reader->ok || size > reader->rest.size) {
    reader->ok = false;
    return (Span){"", 0};
  }
  Span taken = {reader->rest.data, size};
  reader->rest = (Span){taken.data + size, reader->rest.size - size};
  return taken;
}

static uint64_t number(Reader *reader, size_t size, uint64_t least, uint64_t most) {
  uint64_t value = 0;
  Span field = take(reader, size);
  memcpy(&value, field.data, field.size);
  if (value < least || value > most) reader->ok = false;
  return reader->ok ? value : 0;
}

static uint32_t u32(Reader *reader) { return number(reader, 4, 0, UINT32_MAX); }
// The bound keeps sums and products of these far from overflow.
static uint64_t u64(Reader *reader) { return number(reader, 8, 0, 1ull << 53); }
static Span span(Reader *reader) { return take(reader, u32(reader)); }

static Span words(Reader *reader) {
  Span block = span(reader);
  if (block.size > 0 && block.data[block.size - 1] != '\0') reader->ok = false;
  return block;
}

static const char *text(Reader *reader) {
  Span block = span(reader);
  if (block.size == 0 || strnlen(block.data, block.size) != block.size - 1) reader->ok = false;
  return reader->ok ? block.data : "";
}

static void parse_hello(Reader *reader, Hello *hello) {
  hello->version = u32(reader);
  if (hello->version != PROTOCOL_VERSION) {
    take(reader, reader->rest.size);
    return;
  }
  hello->mode = number(reader, 1, FRESH, RESUME);
  hello->incarnation = u64(reader);
  hello->session = u32(reader);
  hello->milli_cpus = number(reader, 4, 1, UINT32_MAX);
  hello->workdir = text(reader);
  hello->kept = span(reader);
  if (hello->kept.size % 4 != 0) reader->ok = false;
}

static void parse_size(Reader *reader, Request *request) {
  request->columns = number(reader, 4, 0, UINT16_MAX);
  request->rows = number(reader, 4, 0, UINT16_MAX);
}

static void parse_work(Reader *reader, Work *work) {
  work->kind = number(reader, 1, EXEC, REMOVE);
  work->flags = number(reader, 1, 0, 2 * NAMES_USER - 1);
  work->target = u32(reader);
  work->signal = number(reader, 4, 0, 64);
  work->mode = number(reader, 4, 0, 07777);
  work->secrets_version = u32(reader);
  work->timeout_us = u64(reader);
  work->cpu_timeout_us = u64(reader);
  work->limit = u64(reader);
  work->input_size = u64(reader);
  work->path = text(reader);
  work->user = text(reader);
  work->words = words(reader);
  work->env = words(reader);
  work->shell_init = text(reader);
  work->shell_exports = text(reader);
  bool needs_words = work->kind == EXEC || work->kind == SHELL || work->flags & IS_SCRIPT;
  if (needs_words && work->words.size == 0) reader->ok = false;
  if (work->kind <= TERMINAL && work->limit > OUTPUT_BYTES_MAX) reader->ok = false;
}

long frame_size(Span bytes) {
  if (bytes.size < 4) return 0;
  uint32_t size = u32(&(Reader){bytes, true});
  return size > FRAME_BYTES_MAX ? -1 : 4 + (long)size;
}

bool parse_request(Span frame, Request *request) {
  Reader reader = {frame, true};
  *request = (Request){.frame = frame};
  if (4 + (size_t)u32(&reader) != frame.size) return false;
  request->id = number(&reader, 4, 1, UINT32_MAX);
  request->type = number(&reader, 1, HELLO, PORT_OWNER);
  if (request->type >= START && request->type <= RESIZE) request->number = number(&reader, 4, 1, STEP_NUMBER_MAX);
  if (request->type >= PORT_OPEN && request->type <= PORT_CLOSE) request->connection = u64(&reader);
  switch (request->type) {
    case HELLO:
      parse_hello(&reader, &request->hello);
      break;
    case MEMO:
    case PORT_OWNER:
      request->data = span(&reader);
      break;
    case START:
      parse_work(&reader, &request->work);
      parse_size(&reader, request);
      break;
    case FEED:
    case TYPE:
      request->offsets[0] = u64(&reader);
      request->data = span(&reader);
      break;
    case OUTPUT:
      request->offsets[0] = u64(&reader);
      request->offsets[1] = u64(&reader);
      request->wait_ms = u32(&reader);
      break;
    case CONTENT:
      request->offsets[0] = u64(&reader);
      break;
    case RESIZE:
      parse_size(&reader, request);
      break;
    case CLOCK:
      request->stops_clock = number(&reader, 1, 0, 1);
      break;
    case TAKEN:
      request->taken_mib = u32(&reader);
      break;
    case PROBE:
      request->work.user = text(&reader);
      request->work.path = text(&reader);
      break;
    case PORT_OPEN:
      request->port = number(&reader, 4, 1, UINT16_MAX);
      request->wait_ms = u32(&reader);
      break;
    case PORT_WRITE:
    case PORT_READ:
      request->offsets[0] = u64(&reader);
      request->wait_ms = u32(&reader);
      if (request->type == PORT_READ) break;
      request->is_last = number(&reader, 1, 0, 1);
      request->data = span(&reader);
      break;
    case PORT_CLOSE:
      request->resets = number(&reader, 1, 0, 1);
      break;
  }
  return reader.ok && reader.rest.size == 0;
}

char **split_words(Span block, size_t *count) {
  *count = 0;
  for (size_t at = 0; at < block.size; at++) *count += block.data[at] == '\0';
  char **list = allocate((*count + 1) * sizeof *list);
  const char *word = block.data;
  for (size_t index = 0; index < *count; index++, word += strlen(word) + 1) list[index] = (char *)word;
  return list;
}
