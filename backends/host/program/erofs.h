/* Writes an uncompressed EROFS file in one pass, in a form that Linux 6.1 reads. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/stat.h>

/* What a layer holds of a file, apart from its content. Owners are the sandbox's own numbers. */
struct attributes {
  struct stat stat;
  /* As EROFS stores them, without their header. */
  uint8_t *xattrs;
  size_t xattr_bytes;
};

struct member {
  char *name;
  /* The number of its inode in the layer, and the mode of that. */
  uint64_t inode;
  mode_t mode;
};

/* A folder's inode is placed before its children's, which point back to it, and written after them. */
struct place {
  uint64_t offset, size;
  bool is_inline;
};

/* erofs.c. All that write an inode give its number. */
void erofs_begin(int file);
void erofs_add_xattr(struct attributes *attributes, const char *name, const void *value, size_t size);
uint64_t erofs_write_file(const struct attributes *attributes, int file);
uint64_t erofs_write_link(const struct attributes *attributes, const char *target, size_t size);
uint64_t erofs_write_special(const struct attributes *attributes);
/* The entries are sorted by their bytes, and include "." and "..". */
struct place erofs_place_folder(const struct attributes *attributes, const struct member *entries,
                                size_t count);
uint64_t erofs_number(struct place place);
void erofs_write_folder(struct place place, const struct attributes *attributes, const struct member *entries,
                        size_t count);
void erofs_end(uint64_t root, const uint8_t uuid[16]);

/* pack.c. Ends the process with a verdict for packing.ts. */
_Noreturn void conclude(const char *verdict);
/* Concludes if the pack may not go on, with `coming` more bytes to write, or a layer of `total` bytes. */
void check_bounds(uint64_t total, uint64_t coming);
void *resize(void *memory, size_t size);

/* attributes.c */
#define OVERLAY_XATTR "trusted.overlay."
/* On the root of every layer that `pack` makes. The overlay hides it, and no sandbox can set it. */
#define SNAPSHOT_MARK OVERLAY_XATTR "rollbox"
void set_id_range(uint32_t first, uint32_t count);
/* Of `name` in the current folder, whose status is `stat`. The caller frees `xattrs`. */
struct attributes read_attributes(const char *name, const struct stat *stat);
