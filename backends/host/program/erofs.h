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

/* All that write an inode give its number. */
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
