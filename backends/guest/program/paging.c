// Finds out whether the node's paging, or its shortage of memory, may be holding the sandbox up.
//
// A workload can bring about none of these signs on a node with room: its own limit never swaps it, and the
// backend keeps it from paging itself out.
#include "paging.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The kernel publishes a cgroup's counters only in batches, or after two seconds.
#define COUNTER_LAG (2500 * MILLISECOND)
// Reading back what was taken is allowed for at 20 MiB a second, up to a bound.
#define REREAD_PER_MIB (50 * MILLISECOND)
#define REREAD_MAX (30 * SECOND)

static uint64_t swap_traffic;
static Micros looked, swapping_until, reread_left;

// Empty if there is no such file.
static void read_file(int fd, char *text, size_t size) {
  ssize_t count = fd < 0 ? 0 : pread(fd, text, size - 1, 0);
  text[MAX(count, 0)] = '\0';
}

static uint64_t number_after(const char *text, const char *key) {
  const char *found = strstr(text, key);
  return found ? strtoull(found + strlen(key), NULL, 10) : 0;
}

// Whether any of the sandbox's pages went to swap or came back since the last call.
static bool has_swapped(void) {
  char text[4096];
  read_file(descriptors.memory, text, sizeof text);
  uint64_t before = swap_traffic;
  swap_traffic = number_after(text, "\nworkingset_refault_anon ") + number_after(text, "\nswap ");
  return swap_traffic != before;
}

static bool holds_later_time(int fd) {
  char text[32];
  read_file(fd, text, sizeof text);
  return strtoll(text, NULL, 10) > real_now();
}

static bool node_is_short(void) { return holds_later_time(descriptors.shortage); }

bool machine_is_stalled(void) { return holds_later_time(descriptors.stall); }

Stall machine_stall(void) {
  char text[64], again[64], *rest;
  // Nothing keeps a read and the init's write apart.
  do {
    read_file(descriptors.stall, text, sizeof text);
    read_file(descriptors.stall, again, sizeof again);
  } while (strcmp(text, again) != 0);
  Micros until = strtoll(text, &rest, 10), told = strtoll(rest, &rest, 10), told_at = strtoll(rest, NULL, 10);
  Micros time = real_now();
  return (Stall){.told = told, .expected = time < until ? time - told_at : 0};
}

void paging_forget(void) {
  has_swapped();
  looked = now();
}

void paging_taken(uint32_t mib) { reread_left = MIN(reread_left + mib * REREAD_PER_MIB, REREAD_MAX); }

Paging paging_look(bool is_blocked) {
  Micros span = now() - looked;
  looked += span;
  bool swapped = has_swapped();
  if (swapped) swapping_until = now() + COUNTER_LAG;
  if (swapped || node_is_short()) return PAGING_NOW;
  if (!is_blocked) return PAGING_NONE;
  if (now() < swapping_until) return PAGING_LATELY;
  if (reread_left <= 0) return PAGING_NONE;
  reread_left -= span;
  return PAGING_LATELY;
}
