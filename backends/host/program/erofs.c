/*
 * The layout is that of the kernel's fs/erofs/erofs_fs.h. Every inode has the extended form, for its
 * nanoseconds. Inodes lie together in runs of blocks, with the content of small files, so a slow store is
 * read in few pieces.
 */
#include "erofs.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

enum { BLOCK_BITS = 12, BLOCK = 1 << BLOCK_BITS, SUPERBLOCK_AT = 1024, SUPERBLOCK = 128 };
enum { SLOT = 32, INODE = 64, XATTR_HEADER = 12, XATTR_BYTES_MAX = 4 * 0xfffe, DIRENT = 12 };
enum { PLAIN = 0, INLINE = 2, CHUNKED = 4, FEATURE_CHUNKS = 4, CHUNK_BITS_MAX = 30 };
enum { RUN_BYTES_MAX = 1 << 20, COPY_BYTES = 8 << 20 };

static int output;
static uint64_t end, inode_count, run_at, run_end, run_bytes;

static uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

static void put(uint8_t *at, uint64_t value, int bytes) {
  for (int index = 0; index < bytes; index++) at[index] = value >> 8 * index;
}

static void write_at(uint64_t offset, const void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    long count = pwrite(output, (const char *)data + done, size - done, offset + done);
    if (count < 0 && (errno == ENOSPC || errno == EDQUOT)) conclude("no-room");
    done += must(count, "write");
  }
}

static void read_at(int file, uint64_t offset, void *data, size_t size) {
  for (size_t done = 0; done < size;) {
    long count = must(pread(file, (char *)data + done, size - done, offset + done), "read");
    if (count == 0) conclude("changed");
    done += count;
  }
}

/* What is taken and never written reads as zeros. */
static uint64_t take_blocks(uint64_t size) {
  uint64_t offset = end;
  end += round_up(size, BLOCK);
  check_bounds(end, size);
  return offset;
}

static uint64_t head_bytes(const struct attributes *attributes) {
  return INODE + (attributes->xattr_bytes ? XATTR_HEADER + attributes->xattr_bytes : 0);
}

/* What fits in a block never crosses into the next: the kernel demands that of inline content. */
static uint64_t take_slots(uint64_t size) {
  if (run_at % BLOCK + size > BLOCK) run_at = round_up(run_at, BLOCK);
  if (run_at + size > run_end) {
    if (run_bytes < RUN_BYTES_MAX) run_bytes *= 2;
    run_at = take_blocks(size > run_bytes ? size : run_bytes);
    run_end = end;
  }
  uint64_t offset = run_at;
  run_at += round_up(size, SLOT);
  return offset;
}

static struct place place_inode(const struct attributes *attributes, uint64_t size) {
  bool is_inline = size > 0 && head_bytes(attributes) + size <= BLOCK;
  return (struct place){take_slots(head_bytes(attributes) + (is_inline ? size : 0)), size, is_inline};
}

uint64_t erofs_number(struct place place) { return place.offset / SLOT; }

/* `where` is a block, a device or a chunk size, as the layout and the mode have it. */
static uint64_t write_inode(struct place place, const struct attributes *attributes, int layout,
                            uint32_t where) {
  const struct stat *stat = &attributes->stat;
  uint8_t head[INODE + XATTR_HEADER] = {0};
  put(head, 1 | layout << 1, 2);
  put(head + 2, attributes->xattr_bytes ? attributes->xattr_bytes / 4 + 1 : 0, 2);
  put(head + 4, stat->st_mode, 2);
  put(head + 8, place.size, 8);
  put(head + 16, where, 4);
  put(head + 20, ++inode_count, 4);
  put(head + 24, stat->st_uid, 4);
  put(head + 28, stat->st_gid, 4);
  put(head + 32, stat->st_mtim.tv_sec, 8);
  put(head + 40, stat->st_mtim.tv_nsec, 4);
  put(head + 44, stat->st_nlink, 4);
  write_at(place.offset, head, attributes->xattr_bytes ? sizeof head : INODE);
  write_at(place.offset + sizeof head, attributes->xattrs, attributes->xattr_bytes);
  return erofs_number(place);
}

/* Writes the inode, and gives the offset at which its content belongs. */
static uint64_t write_flat(struct place place, const struct attributes *attributes) {
  if (place.is_inline) {
    write_inode(place, attributes, INLINE, 0);
    return place.offset + head_bytes(attributes);
  }
  uint64_t offset = place.size ? take_blocks(place.size) : 0;
  write_inode(place, attributes, PLAIN, offset / BLOCK);
  return offset;
}

static void copy(int file, uint64_t from, uint64_t to, uint64_t size) {
  static uint8_t buffer[256 << 10];
  for (uint64_t done = 0; done < size;) {
    size_t piece = size - done < sizeof buffer ? size - done : sizeof buffer;
    read_at(file, from + done, buffer, piece);
    write_at(to + done, buffer, piece);
    done += piece;
    if (done % COPY_BYTES == 0) check_bounds(end, size - done);
  }
}

struct extent {
  uint64_t start, end;
};

/* The kernel counts pages that are dirty, through a mapping too, as data. */
static size_t find_extents(int file, uint64_t size, struct extent **extents) {
  size_t count = 0, room = 0;
  for (uint64_t at = 0, bytes = 0; at < size;) {
    off_t start = lseek(file, at, SEEK_DATA);
    if ((start < 0 && errno == ENXIO) || (uint64_t)must(start, "seek") >= size) break;
    at = must(lseek(file, start, SEEK_HOLE), "seek");
    if (at > size) at = size;
    if (count == room) *extents = resize(*extents, (room = 2 * room + 1) * sizeof **extents);
    (*extents)[count++] = (struct extent){start, at};
    check_bounds(end + (bytes += at - start), 0);
  }
  return count;
}

/* A chunk with any data in it is stored whole, and each chunk, stored or not, takes four bytes in a table. */
static uint64_t chunked_bytes(const struct extent *extents, size_t count, uint64_t size, int bits) {
  uint64_t stored = 0, next = 0;
  for (const struct extent *extent = extents; extent < extents + count; extent++) {
    uint64_t first = extent->start >> bits, after = ((extent->end - 1) >> bits) + 1;
    stored += after - (first > next ? first : next);
    next = after;
  }
  return (stored << bits) + 4 * (((size - 1) >> bits) + 1);
}

static uint64_t write_chunked(const struct attributes *attributes, int file, const struct extent *extents,
                              size_t count, int bits) {
  uint64_t size = attributes->stat.st_size, chunk = 1ULL << bits,
           table_bytes = 4 * (((size - 1) >> bits) + 1);
  struct place place = {take_slots(head_bytes(attributes) + table_bytes), size, false};
  uint64_t table = place.offset + head_bytes(attributes), latest = UINT64_MAX, stored_at = 0;
  uint8_t holes[16 * BLOCK], block[4];
  memset(holes, 0xff, sizeof holes);
  for (uint64_t done = 0; done < table_bytes; done += sizeof holes) {
    write_at(table + done, holes, table_bytes - done < sizeof holes ? table_bytes - done : sizeof holes);
  }
  for (const struct extent *extent = extents; extent < extents + count; extent++) {
    for (uint64_t at = extent->start, stop; at < extent->end; at = stop) {
      if (at >> bits != latest) {
        latest = at >> bits;
        stored_at = take_blocks(chunk);
        put(block, stored_at / BLOCK, 4);
        write_at(table + 4 * latest, block, 4);
      }
      stop = (latest + 1) << bits < extent->end ? (latest + 1) << bits : extent->end;
      copy(file, at, stored_at + at % chunk, stop - at);
    }
  }
  return write_inode(place, attributes, CHUNKED, bits - BLOCK_BITS);
}

uint64_t erofs_write_file(const struct attributes *attributes, int file) {
  uint64_t size = attributes->stat.st_size, least = size, number;
  struct extent *extents = NULL;
  size_t count = size > BLOCK ? find_extents(file, size, &extents) : 0;
  int best_bits = 0;
  for (int bits = BLOCK_BITS; size > BLOCK && bits <= CHUNK_BITS_MAX; bits++) {
    uint64_t bytes = chunked_bytes(extents, count, size, bits);
    if (bytes < least) least = bytes, best_bits = bits;
  }
  uint64_t data_bytes = size > BLOCK ? 0 : size;
  for (size_t index = 0; index < count; index++) data_bytes += extents[index].end - extents[index].start;
  count_padding(least - data_bytes);
  check_bounds(end + least, least);
  if (best_bits) {
    number = write_chunked(attributes, file, extents, count, best_bits);
  } else {
    struct place place = place_inode(attributes, size);
    copy(file, 0, write_flat(place, attributes), size);
    number = erofs_number(place);
  }
  free(extents);
  return number;
}

uint64_t erofs_write_link(const struct attributes *attributes, const char *target, size_t size) {
  struct place place = place_inode(attributes, size);
  write_at(write_flat(place, attributes), target, size);
  return erofs_number(place);
}

uint64_t erofs_write_special(const struct attributes *attributes) {
  uint32_t high = major(attributes->stat.st_rdev), low = minor(attributes->stat.st_rdev);
  return write_inode(place_inode(attributes, 0), attributes, PLAIN,
                     (low & 0xff) | high << 8 | (low & ~0xff) << 12);
}

/* How many of the entries go into one block, and the bytes that they take there. */
static size_t fill_block(const struct member *entries, size_t count, size_t *bytes) {
  size_t taken = 0;
  for (*bytes = 0; taken < count && *bytes + DIRENT + strlen(entries[taken].name) <= BLOCK; taken++) {
    *bytes += DIRENT + strlen(entries[taken].name);
  }
  return taken;
}

struct place erofs_place_folder(const struct attributes *attributes, const struct member *entries,
                                size_t count) {
  uint64_t size = 0;
  for (size_t done = 0, bytes; done < count; size = round_up(size, BLOCK) + bytes) {
    done += fill_block(entries + done, count - done, &bytes);
  }
  return place_inode(attributes, size);
}

static uint8_t type_of(mode_t mode) {
  static const mode_t TYPES[] = {S_IFREG, S_IFDIR, S_IFCHR, S_IFBLK, S_IFIFO, S_IFSOCK, S_IFLNK};
  for (size_t index = 0; index < sizeof TYPES / sizeof *TYPES; index++) {
    if (TYPES[index] == (mode & S_IFMT)) return index + 1;
  }
  return 0;
}

void erofs_write_folder(struct place place, const struct attributes *attributes, const struct member *entries,
                        size_t count) {
  static uint8_t block[BLOCK];
  for (uint64_t offset = write_flat(place, attributes); count > 0; offset += BLOCK) {
    size_t bytes, taken = fill_block(entries, count, &bytes), name_at = taken * DIRENT;
    for (uint8_t *at = block; at < block + taken * DIRENT; at += DIRENT, entries++, count--) {
      put(at, entries->inode, 8);
      put(at + 8, name_at, 2);
      put(at + 10, type_of(entries->mode), 2);
      memcpy(block + name_at, entries->name, strlen(entries->name));
      name_at += strlen(entries->name);
    }
    write_at(offset, block, bytes);
  }
}

void erofs_add_xattr(struct attributes *attributes, const char *name, const void *value, size_t size) {
  /* By their numbers in the format. */
  static const char *const PREFIXES[] = {
      NULL, "user.", "system.posix_acl_access", "system.posix_acl_default", "trusted.", NULL, "security."};
  size_t index = sizeof PREFIXES / sizeof *PREFIXES;
  while (--index && !(PREFIXES[index] && strncmp(name, PREFIXES[index], strlen(PREFIXES[index])) == 0))
    continue;
  if (index == 0) conclude("xattrs");
  name += strlen(PREFIXES[index]);
  size_t length = strlen(name), bytes = round_up(4 + length + size, 4);
  if (size > UINT16_MAX || attributes->xattr_bytes + bytes > XATTR_BYTES_MAX) conclude("xattrs");
  attributes->xattrs = resize(attributes->xattrs, attributes->xattr_bytes + bytes);
  uint8_t *at = memset(attributes->xattrs + attributes->xattr_bytes, 0, bytes);
  at[0] = length;
  at[1] = index;
  put(at + 2, size, 2);
  memcpy(mempcpy(at + 4, name, length), value, size);
  attributes->xattr_bytes += bytes;
}

void erofs_begin(int file) {
  output = file;
  run_at = SUPERBLOCK_AT + SUPERBLOCK;
  end = run_end = run_bytes = BLOCK;
}

/* The root's number has 16 bits, so it is the first inode to be placed. */
void erofs_end(uint64_t root, const uint8_t uuid[16]) {
  uint8_t super[SUPERBLOCK] = {0};
  put(super, 0xe0f5e1e2, 4);
  super[12] = BLOCK_BITS;
  put(super + 14, root, 2);
  put(super + 16, inode_count, 8);
  put(super + 36, end / BLOCK, 4);
  memcpy(super + 48, uuid, 16);
  put(super + 80, FEATURE_CHUNKS, 4);
  write_at(SUPERBLOCK_AT, super, sizeof super);
  must(ftruncate(output, end), "truncate");
}
