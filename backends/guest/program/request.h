// What the host may ask. docs/guest.md gives the layout; ../requests.ts is the other side.
#pragma once
#include "bytes.h"

#define PROTOCOL_VERSION 1
// Counts what was added to this version. A host that asks for it sends nothing that the guest is too old for.
#define REVISION 1
// In a hello's `kept`, where guests without a revision pass over it: no step has this number.
#define ASKS_REVISION 0
#define FRAME_BYTES_MAX (5u << 20)
#define PIECE_BYTES_MAX (256u << 10)
#define OUTPUT_BYTES_MAX (64u << 20)
#define STEP_NUMBER_MAX (1u << 30)
// Added to a number in a hello's `kept`: the step is kept only if it is no longer queued.
#define IF_BEGUN (1u << 31)

typedef enum {
  HELLO = 1, MEMO, START, FORGET, FEED, OUTPUT, CONTENT, TYPE, RESIZE, CLOCK, TAKEN, PROBE,
  // From revision 1 on.
  PORT_OPEN, PORT_WRITE, PORT_READ, PORT_CLOSE, PORT_OWNER,
} RequestType;
typedef enum { FRESH, ADOPT, RESUME } HelloMode;
typedef enum { EXEC = 1, SHELL, TERMINAL, SIGNAL, INPUT, KILL_ALL, WRITE, READ, LIST, REMOVE } Kind;

enum {
  IS_SCRIPT = 1,
  MERGES_STDERR = 2,
  HAS_STDIN = 4,
  // For an exec, `input` steps may follow. For an `input` step, more of them may.
  KEEPS_STDIN = 8,
  HAS_MODE = 16,
  // Without this, `user` is the image's, and a file that is replaced keeps its owner.
  NAMES_USER = 32,
};

typedef struct {
  uint32_t version;
  uint8_t mode;
  uint64_t incarnation;
  uint32_t session, milli_cpus;
  const char *workdir;
  Span kept;  // step numbers
} Hello;

// One shape serves every kind of step; what a kind has no use for is zero or empty.
typedef struct {
  uint8_t kind, flags;
  uint32_t target, signal, mode, secrets_version;
  uint64_t timeout_us, cpu_timeout_us;
  uint64_t limit;  // on output, content or entries
  uint64_t input_size;
  const char *path;  // the file, or the working folder
  const char *user;
  Span words, env;  // each a run of NUL-terminated strings
  const char *shell_init, *shell_exports;
} Work;

typedef struct {
  uint8_t type;
  uint32_t id, number;
  Hello hello;
  Work work;
  uint64_t offsets[2];
  uint32_t wait_ms, columns, rows;
  bool stops_clock;
  uint32_t taken_mib;
  uint64_t connection;
  uint16_t port;
  bool is_last, resets;
  Span data;
  Span frame;  // what all the pointers above point into
} Request;

// The length of the frame that `bytes` begin with, its length field included: 0 while that is not yet known,
// -1 if no frame can be so long.
long frame_size(Span bytes);
// False unless `frame` is one whole, well-formed request. Of a hello in another version, it reads only the
// version.
bool parse_request(Span frame, Request *request);
// The strings of `block` as a NULL-terminated array.
char **split_words(Span block, size_t *count);
