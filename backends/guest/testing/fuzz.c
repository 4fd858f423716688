// Mutates the requests on stdin and parses them; then checks the output ring against a plain array.
// Usage: fuzz SEED ROUNDS. It is built with the sanitizers, which are most of the checking.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../program/capture.h"
#include "../program/request.h"

static uint64_t state;

static uint32_t draw(uint32_t bound) {
  state = state * 6364136223846793005u + 1442695040888963407u;
  return (state >> 33) % bound;
}

static void mutate(Bytes *frame) {
  static const uint32_t EDGES[] = {0, 1, 2, 3, 4, 255, 65536, 0x7fffffff, 0x80000000, 0xfffffffc, 0xffffffff};
  size_t at = draw(frame->size + 1);
  switch (draw(5)) {
    case 0:
      frame->size = at;
      break;
    case 1:
      put_u8(frame, draw(256));
      break;
    case 2:
      if (at + 4 <= frame->size) memcpy(frame->data + at, &EDGES[draw(sizeof EDGES / sizeof *EDGES)], 4);
      break;
    default:
      if (at < frame->size) frame->data[at] = draw(2) ? draw(256) : draw(12);
  }
}

static void check_span(Span span, Span frame) {
  assert(span.size == 0 || (span.data >= frame.data && span.data + span.size <= frame.data + frame.size));
}

static void check_text(const char *text, Span frame) { check_span((Span){text, strlen(text) + 1}, frame); }

static void check_words(Span block, Span frame) {
  size_t count, size = 0;
  char **words = split_words(block, &count);
  for (char **word = words; *word; word++) size += strlen(*word) + 1;
  assert(size == block.size && words[count] == NULL);
  check_span(block, frame);
  free(words);
}

// Uses all that the guest would of an accepted request.
static void check_request(const Request *request, Span frame) {
  const Work *work = &request->work;
  assert(request->id != 0 && frame_size(frame) == (long)frame.size);
  check_span(request->data, frame);
  check_span(request->hello.kept, frame);
  if (request->type == HELLO && request->hello.version == PROTOCOL_VERSION)
    check_text(request->hello.workdir, frame);
  if (request->type != START) return;
  const char *texts[] = {work->path, work->user, work->shell_init, work->shell_exports};
  for (size_t index = 0; index < 4; index++) check_text(texts[index], frame);
  check_words(work->words, frame);
  check_words(work->env, frame);
  if (work->kind == SHELL || work->flags & IS_SCRIPT) check_text(work->words.data, frame);
  assert(work->kind > TERMINAL || work->limit <= OUTPUT_BYTES_MAX);
}

static bool fuzz_request(Span seed) {
  Bytes mutant = {0};
  bytes_add(&mutant, seed.data, seed.size);
  for (int count = 1 + draw(4); count > 0; count--) mutate(&mutant);
  if (mutant.size >= 4 && draw(8) > 0) memcpy(mutant.data, &(uint32_t){mutant.size - 4}, 4);
  // A block of the exact size, so that reading one byte too far is caught.
  char *exact = memcpy(malloc(mutant.size), mutant.data, mutant.size);
  Span frame = {exact, mutant.size};
  Request request;
  frame_size(frame);
  bool accepted = parse_request(frame, &request);
  if (accepted) check_request(&request, frame);
  free(exact);
  bytes_free(&mutant);
  return accepted;
}

static void fuzz_capture(void) {
  char all[512];
  size_t limit = draw(40), size = 0;
  Capture capture = {.limit = limit};
  for (int writes = draw(8); writes > 0; writes--) {
    size_t count = draw(draw(2) ? 8 : 64);
    for (size_t at = size; at < size + count; at++) all[at] = draw(256);
    capture_add(&capture, all + size, count);
    size += count;
  }
  assert(capture.size == size && capture.capacity <= limit);
  uint64_t offset = 0;
  size_t kept = 0;
  for (Span piece; (piece = capture_piece(&capture, &offset, 1 + draw(16))).size > 0; offset += piece.size) {
    assert(offset + piece.size <= size && !memcmp(piece.data, all + offset, piece.size));
    assert(size <= limit || offset + piece.size <= (limit + 1) / 2 || offset >= size - limit / 2);
    kept += piece.size;
  }
  assert(kept == MIN(size, limit) && offset == size);
  capture_clear(&capture);
}

int main(int count, char **words) {
  static char input[1 << 16];
  Span rest = {input, fread(input, 1, sizeof input, stdin)}, seeds[64];
  size_t seed_count = 0;
  assert(count == 3);
  state = atoi(words[1]);
  for (long size; (size = frame_size(rest)) > 0; rest = (Span){rest.data + size, rest.size - size}) {
    assert(seed_count < 64 && parse_request((Span){rest.data, size}, &(Request){0}));
    seeds[seed_count++] = (Span){rest.data, size};
  }
  int rounds = atoi(words[2]), accepted = 0;
  for (int round = 0; round < rounds; round++) {
    accepted += fuzz_request(seeds[draw(seed_count)]);
    if (round % 8 == 0) fuzz_capture();
  }
  printf("%d\n", accepted);
}
