// How a machine's writable layer travels to the host: as the packer's calls of erofs.h, one record for each.
//
// The stream begins with the host's nonce. Inodes are numbered from 0, in the order of the records that make them.
#pragma once
#include <stdint.h>

enum { PIECE_BYTES = 32 << 10 };

enum kind {
  // `size` bytes follow, which the next FILE_NODE has at the offset `value`.
  DATA = 1,
  // These four make an inode. Each is followed by a `struct node` and its extended attributes.
  FILE_NODE,     // `value` is its length
  LINK_NODE,     // then its target, of `size` bytes
  SPECIAL_NODE,  // `value` is its device
  FOLDER_NODE,   // then `size` names, each a byte of length and the text
  // Ends the innermost folder. For each of its names there follows the 64-bit number of the inode.
  FOLDER_END,
  // Ends the stream, with `size` bytes of text: one of the packer's verdicts, or "failed" and why.
  VERDICT,
};

struct record {
  uint32_t kind, size;
  uint64_t value;
};

struct node {
  int64_t seconds;
  uint32_t nanoseconds, mode, user, group, links, xattr_bytes;
};

// Its name and its value follow.
struct xattr_head {
  uint32_t name_bytes, value_bytes;
};
