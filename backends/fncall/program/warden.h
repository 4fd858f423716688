// The warden keeps one cell: a warm container that runs one program at a time. It stays outside, as the host's root.
// The cell's PID 1 is a forker, which is forker.c or sitecustomize.py. docs/calls.md has the whole picture.
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "../../guest/program/account.h"

typedef int64_t Micros;
#define MILLISECOND ((Micros)1000)
#define SECOND (1000 * MILLISECOND)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))

// What the warden shares with the forker. No program can write here, and programs have a /dev/shm of their own.
#define DESK "/dev/shm"
#define RUN_ROOT DESK "/root"
#define WORK_FOLDER "/call"
#define JOINS_MAX 8

// The forker reads a byte from ORDER_FD for each run, and writes Reports to REPORT_FD.
enum { ORDER_FD = 3, REPORT_FD = 4 };
enum { READY, ENDED, SWEPT, FAILED, MISSING };
typedef struct {
  int32_t kind, value;
} Report;

typedef struct {
  char *data;
  size_t size;
} Bytes;

typedef struct {
  const char *stage, *lower, *user, *hook;
  uid_t first_id, id_count;
  char **masks, **environment, **interpreter;
  Micros blocked_max;
  Bytes filter;
  Account account;
  int joins[JOINS_MAX], join_count;
  int oom, own_ooms, ooms_above, cpu, shortage;
  int host_proc, proc, queues;
  int orders, reports, complaints;
  pid_t forker;
} Cell;
extern Cell cell;

typedef struct {
  Micros timeout, cpu_timeout;
  uint64_t milli_cpus, output_bytes_max;
} Limits;

// The head of a stream, and a ring with its tail.
typedef struct {
  int fd;
  char *kept;
  uint64_t size;
} Stream;

// wire.ts has the same list.
typedef enum { RAN, TIMED_OUT, STALLED, NO_PROGRAM, BAD_FILE, BROKEN } Verdict;

typedef struct {
  Verdict verdict;
  int status;
  bool forker_is_gone;
  Micros duration, cpu, cpu_wait;
  uint64_t kills, limit_hits;
  Stream streams[2];
} Ending;

// main.c
long must(long result, const char *what);
void write_fully(int fd, const void *data, size_t size);
void write_at(int folder, const char *path, const char *text);
Micros now(void);

// cell.c
void open_cell(void);
bool has_shared_objects(void);

// forker.c
_Noreturn void become_forker(void);

// tree.c
void mount_tree(uint64_t size_bytes);
bool put_file(const char *path, Bytes content);
int open_result(const char *path);
void unmount_tree(bool keep);
void forget_kept_tree(void);

// watch.c
void watch_run(const Limits *limits, int daemon, Ending *ending);

// meter.c
typedef struct {
  Micros started, sampled, cpu_at_start, cpu, own_wait;
  Micros demand, used, runnable, blocked, held_up, starved;
} Meter;
void meter_start(Meter *meter);
Micros meter_due(const Meter *meter, const Limits *limits);
Verdict meter_sample(Meter *meter, const Limits *limits);
Micros cell_cpu(void);
int64_t read_counter(int fd, const char *key);
void kill_programs(void);
