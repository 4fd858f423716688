/*
 * Writes a layer from what a machine sends of its files: receiver LAYER SCRATCH UUID BOUND... < stream
 *
 * The machine's root may own its kernel, so nothing in the stream is believed. Whatever it holds, the layer is a
 * well-formed tree within the bounds. No name in it is ever used as a path here. Prints one of the packer's verdicts.
 */
#include <errno.h>
#include <grp.h>
#include <linux/limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "../../../../host/program/launcher.h"
#include "../../../../host/program/pack.h"
#include "../../program/tree_stream.h"

enum { NOBODY = 65534, BLOCK = 4096, XATTRS_BYTES_MAX = 1 << 20 };

static struct inode {
  uint64_t number;
  mode_t mode;
  /* Of a folder: the one that it was sent inside, and whether that has listed it. */
  uint32_t parent;
  bool is_listed;
} *inodes;
static uint64_t inode_count, entry_count, data_bytes;
/* Holds the content of the file that is arriving. */
static int scratch;

long must(long result, const char *what) {
  if (result >= 0) return result;
  if (errno == ENOSPC || errno == EDQUOT) conclude("no-room");
  if (errno == EFBIG) conclude("holes");
  dprintf(STDERR_FILENO, "%s: %m\n", what);
  _exit(1);
}

static void require(bool condition) {
  if (!condition) conclude("malformed");
}

static void take(void *into, size_t size) {
  if (fread(into, 1, size, stdin) != size) conclude("cut-short");
}

static void take_text(char *into, size_t size, size_t size_max) {
  require(size > 0 && size <= size_max);
  take(into, size);
  into[size] = '\0';
  require(strlen(into) == size);
}

static struct record take_record(void) {
  struct record record;
  take(&record, sizeof record);
  check_bounds(0, 0);
  return record;
}

/* A machine may say only what its own packer can know. */
static _Noreturn void pass_verdict(struct record record, bool is_whole) {
  static const char *const KNOWN[] = {"unchanged", "changed", "entries", "names", "depth", "xattrs", "layers", NULL};
  char text[256];
  require(record.kind == VERDICT);
  take_text(text, record.size, sizeof text - 1);
  bool is_known = (is_whole && !strcmp(text, "packed")) || !strncmp(text, "failed ", strlen("failed "));
  for (const char *const *known = KNOWN; *known; known++) is_known |= !strcmp(text, *known);
  conclude(is_known ? text : "malformed");
}

/* Of the overlay's notes, only those that the packer makes. Others would have a file stand for another. */
static bool is_allowed(const char *name, const char *value, size_t size, mode_t mode) {
  if (strncmp(name, OVERLAY_XATTR, strlen(OVERLAY_XATTR)) != 0) return !is_hosts(name);
  if (!S_ISDIR(mode)) return false;
  if (!strcmp(name, SNAPSHOT_MARK)) return inode_count == 0;
  if (!strcmp(name, OVERLAY_XATTR "origin")) return size == 0;
  if (!strcmp(name, OVERLAY_XATTR "opaque")) return size == 1 && *value == 'y';
  return !strcmp(name, OVERLAY_XATTR "redirect") && size > 0 && !memchr(value, '\0', size);
}

static struct attributes take_attributes(void) {
  static char name[XATTR_NAME_MAX + 1], value[XATTR_SIZE_MAX];
  struct node node;
  take(&node, sizeof node);
  require(node.nanoseconds < 1000000000 && node.mode <= UINT16_MAX);
  if (node.xattr_bytes > XATTRS_BYTES_MAX) conclude("xattrs");
  struct attributes attributes = {.stat = {.st_mode = node.mode,
                                           .st_uid = node.user,
                                           .st_gid = node.group,
                                           .st_nlink = node.links ? node.links : 1,
                                           .st_mtim = {node.seconds, node.nanoseconds}}};
  for (size_t done = 0; done < node.xattr_bytes;) {
    struct xattr_head head;
    take(&head, sizeof head);
    take_text(name, head.name_bytes, XATTR_NAME_MAX);
    require(head.value_bytes <= sizeof value);
    take(value, head.value_bytes);
    require(is_allowed(name, value, head.value_bytes, node.mode));
    erofs_add_xattr(&attributes, name, value, head.value_bytes);
    done += sizeof head + head.name_bytes + head.value_bytes;
  }
  return attributes;
}

static uint32_t add_inode(uint64_t number, mode_t mode, uint32_t parent) {
  static size_t room;
  require(inode_count <= entry_count);
  if (inode_count == room) inodes = resize(inodes, (room = 2 * room + 64) * sizeof *inodes);
  inodes[inode_count] = (struct inode){number, mode, parent, false};
  return inode_count++;
}

static void take_data(struct record record) {
  static char piece[PIECE_BYTES];
  require(record.size > 0 && record.size <= sizeof piece && record.value <= INT64_MAX - sizeof piece);
  take(piece, record.size);
  /* Even one byte may take a block of the disk. */
  check_bounds(data_bytes += record.size < BLOCK ? BLOCK : record.size, 0);
  if (must(pwrite(scratch, piece, record.size, record.value), "write") != record.size) conclude("no-room");
}

static uint64_t write_leaf(struct record record, struct attributes *attributes) {
  static char target[PATH_MAX];
  mode_t mode = attributes->stat.st_mode;
  if (record.kind == FILE_NODE) {
    require(S_ISREG(mode) && record.value <= INT64_MAX);
    must(ftruncate(scratch, attributes->stat.st_size = record.value), "truncate");
    uint64_t number = erofs_write_file(attributes, scratch);
    must(ftruncate(scratch, 0), "truncate");
    return number;
  }
  if (record.kind == LINK_NODE) {
    require(S_ISLNK(mode));
    take_text(target, record.size, sizeof target - 1);
    return erofs_write_link(attributes, target, record.size);
  }
  require(S_ISCHR(mode) || S_ISBLK(mode) || S_ISFIFO(mode) || S_ISSOCK(mode));
  /* The number of a device is never passed on. That makes it a whiteout, and so it is left out. */
  if (S_ISBLK(mode)) attributes->stat.st_mode = S_IFCHR;
  return erofs_write_special(attributes);
}

static struct member *take_names(size_t count) {
  require(count >= 2);
  if ((entry_count += count - 2) > bounds.entries) conclude("entries");
  struct member *entries = resize(NULL, count * sizeof *entries);
  int dots = 0;
  for (size_t index = 0; index < count; index++) {
    char name[NAME_MAX + 1];
    uint8_t length;
    take(&length, 1);
    take_text(name, length, NAME_MAX);
    require(!strchr(name, '/') && (index == 0 || strcmp(entries[index - 1].name, name) < 0));
    dots += !strcmp(name, ".") || !strcmp(name, "..");
    count_memory(ENTRY_OVERHEAD + length);
    entries[index].name = duplicate(name);
  }
  require(dots == 2);
  return entries;
}

/* A folder has one name, in the folder that it was sent inside, so there is no cycle. */
static const struct inode *take_member(const char *name, uint32_t self) {
  uint64_t at;
  take(&at, sizeof at);
  if (!strcmp(name, ".")) return &inodes[self];
  if (!strcmp(name, "..")) return &inodes[inodes[self].parent];
  require(at < inode_count);
  require(!S_ISDIR(inodes[at].mode) || (at > self && inodes[at].parent == self && !inodes[at].is_listed));
  inodes[at].is_listed = true;
  return &inodes[at];
}

static void take_folder(size_t count, uint32_t parent, uint64_t depth) {
  if (depth > bounds.depth) conclude("depth");
  struct attributes attributes = take_attributes();
  require(S_ISDIR(attributes.stat.st_mode));
  count_memory(attributes.xattr_bytes);
  struct member *entries = take_names(count);
  struct place place = erofs_place_folder(&attributes, entries, count);
  uint32_t self = add_inode(erofs_number(place), S_IFDIR, parent);

  for (struct record record; (record = take_record()).kind != FOLDER_END;) {
    if (record.kind == DATA) {
      take_data(record);
    } else if (record.kind == FOLDER_NODE) {
      take_folder(record.size, self, depth + 1);
    } else if (record.kind == FILE_NODE || record.kind == LINK_NODE || record.kind == SPECIAL_NODE) {
      struct attributes leaf = take_attributes();
      uint64_t number = write_leaf(record, &leaf);
      add_inode(number, leaf.stat.st_mode, self);
      free(leaf.xattrs);
    } else {
      pass_verdict(record, false);
    }
  }

  attributes.stat.st_nlink = 0;
  for (struct member *entry = entries; entry < entries + count; entry++) {
    const struct inode *inode = take_member(entry->name, self);
    entry->inode = inode->number;
    entry->mode = inode->mode;
    attributes.stat.st_nlink += S_ISDIR(inode->mode);
  }
  erofs_write_folder(place, &attributes, entries, count);
  for (struct member *entry = entries; entry < entries + count; entry++) {
    count_memory(-(ENTRY_OVERHEAD + strlen(entry->name)));
    free(entry->name);
  }
  count_memory(-attributes.xattr_bytes);
  free(entries);
  free(attributes.xattrs);
}

/* Leaves it two open files, an empty root and no rights. */
static void confine(const char *folder) {
  must(chroot(folder), folder);
  must(chdir("/"), folder);
  must(setgroups(0, NULL), "groups");
  must(setresgid(NOBODY, NOBODY, NOBODY), "group");
  must(setresuid(NOBODY, NOBODY, NOBODY), "user");
  must(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "no_new_privs");
  must(prctl(PR_SET_PDEATHSIG, SIGKILL), "the daemon's end");
}

int main(int count, char **words) {
  if (count != 10) return fputs("usage: receiver LAYER SCRATCH UUID BOUND...\n", stderr), 2;
  uint8_t uuid[16];
  read_uuid(words[3], uuid);
  read_bounds(words + 4);
  bounds.output = must(open(words[1], O_WRONLY), words[1]);
  char content[PATH_MAX];
  snprintf(content, sizeof content, "%s.content", words[1]);
  scratch = must(open(content, O_RDWR | O_CREAT | O_TRUNC, 0600), content);
  must(unlink(content), content);
  confine(words[2]);

  struct record record = take_record();
  if (record.kind != FOLDER_NODE) pass_verdict(record, false);
  erofs_begin(bounds.output);
  take_folder(record.size, 0, 0);
  erofs_end(inodes[0].number, uuid);
  pass_verdict(take_record(), true);
}
