// What a file helper does. It runs as the sandbox's root, takes data from descriptor 0 and gives it on 1.
#pragma once
#include <sys/types.h>

#include "request.h"

// A write's draft is named with this, and with the second if it is to replace a file. Watchers go by both.
#define DRAFT_PREFIX ".rollbox-draft-"
#define DRAFT_REPLACES "-replaces"

_Noreturn void run_file_call(const Work *work);
// As `mkdir -p`. The folders that it makes get the given owner.
bool make_folders(const char *path, uid_t uid, gid_t gid);
