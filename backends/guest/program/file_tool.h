// The command `/proc/self/exe --files USER VERB PATH ...`: what file steps lack, with nothing from the image.
// It is an ordinary workload process, and prints lines of JSON. docs/guest.md lists the verbs.
#pragma once
#include <stdbool.h>
#include <sys/stat.h>

#include "bytes.h"

#define FILES_OPTION "--files"
// Metadata is kept in extended attributes whose names begin with this.
#define METADATA_PREFIX "user.e2b."

_Noreturn void file_tool(int count, char **words);
// Prints errno and the path that it is about, as the last line.
_Noreturn void tool_fail(const char *path);
// In new memory.
char *path_join(const char *folder, const char *name);

// file_entry.c
void json_text(Bytes *out, const char *text);
void json_entry(Bytes *out, const char *path, const struct stat *about);

// file_move.c: as rename(), but also between file systems, and for a folder of the image.
void move_path(const char *from, const char *to);

// file_watcher.c: with a `mailbox`, events are held until they are collected from it.
_Noreturn void watch_folder(const char *path, bool recursive, bool with_entries, const char *mailbox);
void collect_events(const char *mailbox);
