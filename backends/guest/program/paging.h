#pragma once
#include "loop.h"

typedef enum {
  PAGING_NONE,
  // The sandbox's pages are moving to or from swap, or the node is short of memory.
  PAGING_NOW,
  // A thread is blocked, perhaps on reading back what the node took. It may have blocked itself, too.
  PAGING_LATELY,
} Paging;

// How long the host has kept this whole virtual machine waiting, which its kernel counts as time that processes ran.
typedef struct {
  Micros told;      // since it started
  Micros expected;  // the time since the host last told, while more is likely to come
} Stall;

Stall machine_stall(void);
// The host has told of a wait just now.
bool machine_is_stalled(void);
// Leaves all that has happened so far out of the next look.
void paging_forget(void);
// The node has taken this much of the sandbox's memory or cache.
void paging_taken(uint32_t mib);
// Judges the time since the last look. `is_blocked`: a thread is in uninterruptible sleep now.
Paging paging_look(bool is_blocked);
