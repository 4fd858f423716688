#pragma once
#include "loop.h"

typedef enum {
  PAGING_NONE,
  // Time in the kernel may be spent on faults, or on finding memory.
  PAGING_SLOWS,
  // A thread is waiting for a disk, and that may be the node's doing.
  PAGING_BLOCKS,
} Paging;

// Leaves all that has happened so far out of the next look.
void paging_forget(void);
// The node has taken this much of the sandbox's memory or cache.
void paging_taken(uint32_t mib);
// Judges the time since the last look. `is_blocked`: a thread is in uninterruptible sleep now.
Paging paging_look(bool is_blocked);
