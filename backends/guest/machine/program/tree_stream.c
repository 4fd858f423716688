// Stands in for the packer's erofs.c and pack_output.c. The host writes the layer, and keeps the bounds on its size.
#include "tree_stream.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../../../host/program/pack.h"
#include "init.h"

static int output;
static char buffer[PIECE_BYTES];
static size_t buffered;
static uint64_t inode_count;

static void flush(void) {
  for (size_t done = 0; done < buffered;) {
    ssize_t count = write(output, buffer + done, buffered - done);
    if (count < 0) _exit(1);
    done += count;
  }
  buffered = 0;
}

static void send_bytes(const void *data, size_t size) {
  for (size_t done = 0, piece; done < size; done += piece) {
    piece = size - done < sizeof buffer - buffered ? size - done : sizeof buffer - buffered;
    memcpy(buffer + buffered, (const char *)data + done, piece);
    if ((buffered += piece) == sizeof buffer) flush();
  }
}

static void send_record(enum kind kind, uint32_t size, uint64_t value) {
  send_bytes(&(struct record){kind, size, value}, sizeof(struct record));
}

static uint64_t send_node(enum kind kind, uint32_t size, uint64_t value, const struct attributes *attributes) {
  const struct stat *stat = &attributes->stat;
  struct node node = {stat->st_mtim.tv_sec, stat->st_mtim.tv_nsec, stat->st_mode,          stat->st_uid,
                      stat->st_gid,         stat->st_nlink,        attributes->xattr_bytes};
  send_record(kind, size, value);
  send_bytes(&node, sizeof node);
  send_bytes(attributes->xattrs, attributes->xattr_bytes);
  return inode_count++;
}

void stream_begin(int port, const char *nonce) {
  output = port;
  send_bytes(nonce, strlen(nonce));
}

void conclude(const char *verdict) {
  send_record(VERDICT, strlen(verdict), 0);
  send_bytes(verdict, strlen(verdict));
  flush();
  _exit(0);
}

void check_bounds(uint64_t total, uint64_t coming) { (void)total, (void)coming; }
void erofs_begin(int file) { (void)file; }
void erofs_end(uint64_t root, const uint8_t uuid[16]) { (void)root, (void)uuid; }
uint64_t erofs_number(struct place place) { return place.offset; }

void erofs_add_xattr(struct attributes *attributes, const char *name, const void *value, size_t size) {
  struct xattr_head head = {strlen(name), size};
  size_t bytes = sizeof head + head.name_bytes + size;
  attributes->xattrs = resize(attributes->xattrs, attributes->xattr_bytes + bytes);
  char *at = mempcpy(attributes->xattrs + attributes->xattr_bytes, &head, sizeof head);
  memcpy(mempcpy(at, name, head.name_bytes), value, size);
  attributes->xattr_bytes += bytes;
}

static void send_data(int file, off_t at, off_t end) {
  static char piece[PIECE_BYTES];
  for (ssize_t count; at < end; at += count) {
    count = must(pread(file, piece, end - at < PIECE_BYTES ? end - at : PIECE_BYTES, at), "read");
    if (count == 0) conclude("changed");
    send_record(DATA, count, at);
    send_bytes(piece, count);
  }
}

uint64_t erofs_write_file(const struct attributes *attributes, int file) {
  for (off_t size = attributes->stat.st_size, at = 0; at < size;) {
    off_t start = lseek(file, at, SEEK_DATA);
    if ((start < 0 && errno == ENXIO) || must(start, "seek") >= size) break;
    at = must(lseek(file, start, SEEK_HOLE), "seek");
    send_data(file, start, at < size ? at : size);
  }
  return send_node(FILE_NODE, 0, attributes->stat.st_size, attributes);
}

uint64_t erofs_write_link(const struct attributes *attributes, const char *target, size_t size) {
  uint64_t number = send_node(LINK_NODE, size, 0, attributes);
  send_bytes(target, size);
  return number;
}

uint64_t erofs_write_special(const struct attributes *attributes) {
  return send_node(SPECIAL_NODE, 0, attributes->stat.st_rdev, attributes);
}

struct place erofs_place_folder(const struct attributes *attributes, const struct member *entries, size_t count) {
  uint64_t number = send_node(FOLDER_NODE, count, 0, attributes);
  for (const struct member *entry = entries; entry < entries + count; entry++) {
    send_bytes(&(uint8_t){strlen(entry->name)}, 1);
    send_bytes(entry->name, strlen(entry->name));
  }
  return (struct place){.offset = number};
}

void erofs_write_folder(struct place place, const struct attributes *attributes, const struct member *entries,
                        size_t count) {
  (void)place, (void)attributes;
  send_record(FOLDER_END, 0, 0);
  for (size_t index = 0; index < count; index++) send_bytes(&entries[index].inode, sizeof(uint64_t));
}
