/* What the parts of the "pack" instruction share. */
#pragma once
#include <fcntl.h>

#include "erofs.h"

enum { READ_FLAGS = O_RDONLY | O_NOFOLLOW | O_NOATIME | O_NONBLOCK | O_NOCTTY };
/* What a name takes in memory beside its bytes. */
enum { ENTRY_OVERHEAD = 64 };

/* pack_bounds.c and pack_output.c. packing.ts explains the bounds and the verdicts. */
extern struct bounds {
  uint64_t bytes, padding_bytes, entries, depth, spare_bytes, deadline_ms;
  int output;
} bounds;
/* Takes the six words of `boundWords`. */
void read_bounds(char **args);
void read_uuid(const char *text, uint8_t uuid[16]);
_Noreturn void conclude(const char *verdict);
/* Concludes if the pack may not go on, with `coming` more bytes to write, or a layer of `total` bytes. */
void check_bounds(uint64_t total, uint64_t coming);
void count_memory(int64_t bytes);
/* What a layer spends on a sparse file beyond its data. */
void count_padding(uint64_t bytes);
/* As `must`. A process that was in a long system call at the freeze may still finish that. */
long unless_changed(long result, const char *what);
uint64_t now_ms(void);
void *resize(void *memory, size_t size);
char *duplicate(const char *text);

/* pack_folders.c */
/* A path in the layers that stay below the new one. */
struct path {
  const struct path *parent;
  const char *name;
};
extern const struct path ROOT_PATH;

/* What the overlay shows as one folder: its part in each layer, or -1, and where it goes on, or NULL. */
struct folder {
  int upper, lower;
  const struct path *below;
};

/* All the layers below the writable one, joined by colons. Without them, every opaque folder stays so. */
void open_layers_below(char *folders);
struct folder look_below(struct folder parent, const char *name);
struct folder open_upper(struct folder root, struct folder parent, const char *name);
void add_notes(struct attributes *attributes, const struct path *below, const struct path *parent,
               const char *name);

/* pack_attributes.c */
#define OVERLAY_XATTR "trusted.overlay."
/* On the root of every layer that `pack` makes. The overlay hides it, and no sandbox can set it. */
#define SNAPSHOT_MARK OVERLAY_XATTR "rollbox"
/* Whether a layer leaves that extended attribute out. */
bool is_hosts(const char *name);
void set_id_range(uint32_t first, uint32_t count);
/* Of `name` in the current folder, whose status is `stat`. The caller frees `xattrs`. */
struct attributes read_attributes(const char *name, const struct stat *stat);
