/* A file's owners and extended attributes, on their way from the host's view into a layer and back. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/limits.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

/* What a sandbox sees for an id that is not one of its own. */
enum { NOBODY = 65534 };

static uint32_t first_id, id_count;
static char names[XATTR_LIST_MAX];
static _Alignas(uint32_t) char value[XATTR_SIZE_MAX];

void set_id_range(uint32_t first, uint32_t count) { first_id = first, id_count = count; }

static uint32_t unshift(uint32_t id) { return id - first_id < id_count ? id - first_id : NOBODY; }

static bool starts_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static bool is_acl(const char *name) { return starts_with(name, "system.posix_acl_"); }

/* These are the overlay's notes, or what the host's file system and security modules put on every file. */
bool is_hosts(const char *name) {
  static const char *const STARTS[] = {OVERLAY_XATTR,  "trusted.SGI_", "security.selinux", "security.SMACK64",
                                       "security.ima", "security.evm", "system.",          "btrfs."};
  for (size_t index = 0; index < sizeof STARTS / sizeof *STARTS; index++) {
    if (starts_with(name, STARTS[index])) return !is_acl(name);
  }
  return false;
}

static void unshift_acl(size_t size) {
  struct posix_acl_xattr_entry *entry = (void *)(value + sizeof(struct posix_acl_xattr_header));
  for (; (char *)(entry + 1) <= value + size; entry++) {
    int tag = le16toh(entry->e_tag);
    if (tag == ACL_USER || tag == ACL_GROUP) entry->e_id = htole32(unshift(le32toh(entry->e_id)));
  }
}

/* The third revision names the root user for whom the capabilities hold. The second means the layer's own. */
static size_t unshift_capabilities(size_t size) {
  struct vfs_ns_cap_data *data = (void *)value;
  if (size != XATTR_CAPS_SZ_3) return size;
  data->rootid = htole32(unshift(le32toh(data->rootid)));
  if (data->rootid != 0) return size;
  data->magic_etc = htole32((le32toh(data->magic_etc) & ~VFS_CAP_REVISION_MASK) | VFS_CAP_REVISION_2);
  return XATTR_CAPS_SZ_2;
}

static size_t list_xattrs(const char *path) {
  long size = llistxattr(path, names, sizeof names);
  if (size < 0 && errno == E2BIG) conclude("xattrs");
  if (size < 0 && errno == ENOENT) conclude("changed");
  return size < 0 && errno == ENOTSUP ? 0 : must(size, "list attributes");
}

struct attributes read_attributes(const char *path, const struct stat *stat) {
  struct attributes attributes = {.stat = *stat};
  attributes.stat.st_uid = unshift(stat->st_uid);
  attributes.stat.st_gid = unshift(stat->st_gid);
  for (char *name = names, *end = names + list_xattrs(path); name < end; name += strlen(name) + 1) {
    if (is_hosts(name)) continue;
    long size = lgetxattr(path, name, value, sizeof value);
    /* The kernel stores some values that it then refuses to read, such as empty capabilities. */
    if (size < 0 && (errno == EINVAL || errno == E2BIG || errno == EOVERFLOW)) conclude("xattrs");
    must(size, "read an attribute");
    if (is_acl(name)) unshift_acl(size);
    if (strcmp(name, "security.capability") == 0) size = unshift_capabilities(size);
    erofs_add_xattr(&attributes, name, value, size);
  }
  return attributes;
}

/* An overlay's root is its writable folder's, whatever the layers say. */
void copy_attributes(char **args) {
  const char *from = args[0], *to = args[1];
  struct stat stat;
  must(lstat(from, &stat), from);
  must(chown(to, stat.st_uid, stat.st_gid), to);
  must(chmod(to, stat.st_mode & ALLPERMS), to);
  for (char *name = names, *end = names + list_xattrs(from); name < end; name += strlen(name) + 1) {
    if (is_hosts(name)) continue;
    must(setxattr(to, name, value, must(getxattr(from, name, value, sizeof value), from), 0), to);
  }
  must(utimensat(AT_FDCWD, to, (struct timespec[]){stat.st_mtim, stat.st_mtim}, 0), to);
}

void count_snapshots(char **args) {
  int count = 0;
  for (char *folder; (folder = strsep(&args[0], ":")); count++) {
    long size = getxattr(folder, SNAPSHOT_MARK, NULL, 0);
    if (size < 0 && (errno == ENODATA || errno == ENOTSUP)) break;
    must(size, folder);
  }
  dprintf(STDOUT_FILENO, "%d", count);
}
