// Reports changes under a folder: at once, or held for whoever collects them from an abstract socket.
#include <dirent.h>
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "file_calls.h"
#include "file_tool.h"
#include "loop.h"

#define HELD_BYTES_MAX (8 << 20)
#define CHANGES (IN_CREATE | IN_MODIFY | IN_ATTRIB | IN_DELETE | IN_MOVE | IN_EXCL_UNLINK | IN_ONLYDIR)

typedef struct {
  int watch;
  char *name;  // relative to the root
} Folder;

static const char *root;
static bool is_recursive, has_entries;
static int changes;
// In the order of their watches, which the kernel numbers upwards.
static Folder *folders;
static size_t folder_count;
static Bytes events;

static void report(const char *type, const char *name) {
  bytes_print(&events, "{\"type\":\"%s\",\"name\":", type);
  json_text(&events, *name ? name : ".");
  char *path = path_join(root, name);
  struct stat about;
  if (has_entries && strcmp(type, "remove") && strcmp(type, "rename") && lstat(path, &about) == 0) {
    bytes_print(&events, ",\"entry\":");
    json_entry(&events, path, &about);
  }
  free(path);
  bytes_print(&events, "}\n");
}

static int by_watch(const void *watch, const void *folder) {
  return *(const int *)watch - ((const Folder *)folder)->watch;
}

static Folder *folder_of(int watch) {
  return folder_count ? bsearch(&watch, folders, folder_count, sizeof *folders, by_watch) : NULL;
}

static bool is_draft(const char *name) { return !strncmp(name, DRAFT_PREFIX, strlen(DRAFT_PREFIX)); }

// The kernel calls a file that has no name yet "#INODE", and an overlay reports changes to it.
static bool is_nameless(const char *name, const char *base) {
  if (*base != '#' || !base[1] || base[1 + strspn(base + 1, "0123456789")]) return false;
  char *path = path_join(root, name);
  bool missing = lstat(path, &(struct stat){0}) < 0;
  free(path);
  return missing;
}

static void add_folder(const char *name, bool is_new);

// What a new folder was given before its watch began has no events of its own.
static void add_children(const char *folder, const char *path, bool is_new) {
  struct dirent **names;
  int count = scandir(path, &names, NULL, alphasort);
  for (int index = 0; index < count; index++) {
    const char *base = names[index]->d_name;
    char *name = path_join(folder, base), *child = path_join(path, base);
    struct stat about;
    if (strcmp(base, ".") && strcmp(base, "..") && !is_draft(base) && lstat(child, &about) == 0) {
      if (is_new) report("create", name);
      if (is_new && S_ISREG(about.st_mode) && about.st_size > 0) report("write", name);
      if (S_ISDIR(about.st_mode)) add_folder(name, is_new);
    }
    free(name);
    free(child);
    free(names[index]);
  }
  if (count >= 0) free(names);
}

static void add_folder(const char *name, bool is_new) {
  char *path = path_join(root, name);
  int watch = inotify_add_watch(changes, path, CHANGES | (*name ? IN_DONT_FOLLOW : IN_DELETE_SELF | IN_MOVE_SELF));
  // The kernel says ENOSPC when it is out of watches, which is no full disk.
  if (watch < 0 && errno == ENOSPC) errno = EMFILE;
  if (watch < 0 && (!*name || (errno != ENOENT && errno != ENOTDIR))) tool_fail(path);
  if (watch >= 0 && !folder_of(watch)) {
    if (!(folders = reallocarray(folders, folder_count + 1, sizeof *folders))) tool_fail(path);
    folders[folder_count++] = (Folder){watch, path_join(name, "")};
    if (is_recursive) add_children(name, path, is_new);
  }
  free(path);
}

// The folder of that name, and all below it.
static void drop_folders(const char *name) {
  size_t kept = 0, size = strlen(name);
  for (Folder *folder = folders; folder < folders + folder_count; folder++) {
    if (strncmp(folder->name, name, size) || (folder->name[size] && folder->name[size] != '/')) {
      folders[kept++] = *folder;
    } else {
      inotify_rm_watch(changes, folder->watch);
      free(folder->name);
    }
  }
  folder_count = kept;
}

static void take_event(const struct inotify_event *event) {
  // A write step renames a draft into place. That is shown as the writing of the file, which it is.
  static uint32_t draft_cookie;
  static bool draft_replaces;
  uint32_t mask = event->mask;
  if (mask & IN_Q_OVERFLOW) {
    errno = ENOBUFS;
    tool_fail(root);
  }
  const Folder *folder = folder_of(event->wd);
  const char *base = event->len ? event->name : "";
  // What happens to a folder below the root is reported by its parent too.
  if (!folder || (!*base && *folder->name)) return;
  if (is_draft(base)) {
    if (mask & IN_MOVED_FROM) draft_cookie = event->cookie;
    if (mask & IN_MOVED_FROM) draft_replaces = strstr(base, DRAFT_REPLACES);
    return;
  }
  char *name = path_join(folder->name, base);
  if (is_nameless(name, base)) mask &= ~(IN_MODIFY | IN_ATTRIB);
  bool is_written = mask & IN_MOVED_TO && event->cookie == draft_cookie;
  if (mask & (IN_CREATE | IN_MOVED_TO) && !(is_written && draft_replaces)) report("create", name);
  if (mask & IN_MODIFY || is_written) report("write", name);
  if (mask & IN_ATTRIB) report("chmod", name);
  if (mask & (IN_DELETE | IN_DELETE_SELF)) report("remove", name);
  if (mask & (IN_MOVED_FROM | IN_MOVE_SELF)) report("rename", name);
  if (is_recursive && mask & IN_ISDIR && *base) {
    if (mask & (IN_DELETE | IN_MOVED_FROM)) drop_folders(name);
    if (mask & (IN_CREATE | IN_MOVED_TO)) add_folder(name, mask & IN_CREATE);
  }
  free(name);
}

static void take_events(bool holds) {
  static char buffer[64 << 10] __attribute__((aligned(__alignof__(struct inotify_event))));
  for (ssize_t size; (size = read(changes, buffer, sizeof buffer)) > 0;) {
    for (char *next = buffer; next < buffer + size;) {
      const struct inotify_event *event = (const struct inotify_event *)next;
      take_event(event);
      next += sizeof *event + event->len;
    }
    errno = ENOBUFS;
    if (holds ? events.size > HELD_BYTES_MAX : !write_all(1, events.data, events.size)) tool_fail(root);
    if (!holds) events.size = 0;
  }
}

// Binds or connects.
static int open_mailbox(const char *mailbox, bool serves) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "rollbox-watcher-%s", mailbox);
  int fd = socket(AF_UNIX, SOCK_STREAM, 0);
  bool ready = serves ? bind(fd, (struct sockaddr *)&address, sizeof address) == 0 && listen(fd, 64) == 0
                      : connect(fd, (struct sockaddr *)&address, sizeof address) == 0;
  if (!ready) tool_fail(mailbox);
  return fd;
}

static void hand_over(int listener) {
  int collector = accept(listener, NULL, NULL);
  struct ucred peer;
  // An abstract socket is open to all the sandbox's users.
  if (getsockopt(collector, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer}) == 0 && peer.uid == 0) {
    // So that a collector gets all that happened before it came.
    take_events(true);
    if (write_all(collector, events.data, events.size)) bytes_free(&events);
  }
  shut(&collector);
}

void watch_folder(const char *path, bool recursive, bool with_entries, const char *mailbox) {
  root = path;
  is_recursive = recursive;
  has_entries = with_entries;
  signal(SIGPIPE, SIG_IGN);
  if ((changes = inotify_init1(IN_NONBLOCK)) < 0) tool_fail(root);
  add_folder("", false);
  struct pollfd sources[] = {{changes, POLLIN, 0}, {mailbox ? open_mailbox(mailbox, true) : -1, POLLIN, 0}};
  dprintf(1, "{\"type\":\"ready\"}\n");
  for (;;) {
    if (poll(sources, 2, -1) < 0) continue;
    take_events(mailbox);
    if (sources[1].revents) hand_over(sources[1].fd);
  }
}

void collect_events(const char *mailbox) {
  char chunk[32 << 10];
  int fd = open_mailbox(mailbox, false);
  for (ssize_t size; (size = read(fd, chunk, sizeof chunk)) != 0;) {
    if (size < 0 || !write_all(1, chunk, size)) tool_fail(mailbox);
  }
}
