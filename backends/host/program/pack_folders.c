/* Follows renamed and opaque folders through two layers of an overlay, so that one layer can stand for both.
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "launcher.h"
#include "pack.h"

const struct path ROOT_PATH;

static const struct path *extend(const struct path *parent, const char *name) {
  if (!parent) return NULL;
  struct path *path = resize(NULL, sizeof *path);
  *path = (struct path){parent, duplicate(name)};
  count_memory(ENTRY_OVERHEAD + strlen(name));
  return path;
}

/* The overlay's note of that name on a folder, for the caller to free, or NULL. */
static char *read_note(int folder, const char *name) {
  static char text[XATTR_SIZE_MAX + 1];
  long size = fgetxattr(folder, name, text, XATTR_SIZE_MAX);
  if (size < 0 && (errno == ENODATA || errno == ENOTSUP)) return NULL;
  text[must(size, name)] = '\0';
  return duplicate(text);
}

static bool is_opaque(int folder) {
  char *note = read_note(folder, OVERLAY_XATTR "opaque");
  bool opaque = note && strcmp(note, "y") == 0;
  free(note);
  return opaque;
}

/* Looks a name up below the writable layer, as the kernel's ovl_lookup does. */
struct folder look_below(struct folder parent, const char *name) {
  errno = EINVAL;
  if (strcmp(name, "..") == 0) must(-1, "redirect");
  int lower = parent.lower < 0 ? -1 : openat(parent.lower, name, READ_FLAGS | O_DIRECTORY);
  if (parent.lower < 0 || (lower < 0 && errno == ENOENT))
    return (struct folder){-1, -1, extend(parent.below, name)};
  if (lower < 0 && (errno == ENOTDIR || errno == ELOOP)) return (struct folder){-1, -1, NULL};
  if (is_opaque(must(lower, "open a folder"))) return (struct folder){-1, lower, NULL};
  char *redirect = read_note(lower, OVERLAY_XATTR "redirect"), *rest;
  if (!redirect) return (struct folder){-1, lower, extend(parent.below, name)};
  const struct path *below = *redirect == '/' ? &ROOT_PATH : parent.below;
  for (char *part = redirect; (part = strtok_r(part, "/", &rest)); part = NULL) below = extend(below, part);
  free(redirect);
  return (struct folder){-1, lower, below};
}

static int *layers;
static size_t layer_count;

void open_layers_below(char *folders) {
  for (char *rest, *folder; (folder = strtok_r(folders, ":", &rest)); folders = NULL) {
    layers = resize(layers, (layer_count + 1) * sizeof *layers);
    layers[layer_count++] = must(open(folder, O_RDONLY | O_DIRECTORY), folder);
  }
}

enum { ABSENT = -1, RENAMED = -2 };

/* The layer's folder at `path`, or ABSENT, or RENAMED if the way there leads through a renamed one. */
static int open_in_layer(int layer, const struct path *path) {
  if (!path->parent) return must(dup(layer), "open a layer");
  int parent = open_in_layer(layer, path->parent);
  if (parent < 0) return parent;
  int folder = openat(parent, path->name, READ_FLAGS | O_DIRECTORY);
  if (folder < 0 && errno != ENOENT && errno != ENOTDIR && errno != ELOOP) must(-1, "open a folder");
  close(parent);
  if (folder < 0) return ABSENT;
  char *redirect = read_note(folder, OVERLAY_XATTR "redirect");
  if (!redirect) return folder;
  free(redirect);
  close(folder);
  return RENAMED;
}

/*
 * The kernel marks a new folder opaque even if it hides nothing, to spare itself look-ups. Stacked on another
 * image, that mark would hide all that the image has in a folder of the same name.
 */
static bool hides_nothing(const struct path *parent, const char *name) {
  if (!parent || layer_count == 0) return false;
  for (size_t index = 0; index < layer_count; index++) {
    int folder = open_in_layer(layers[index], &(struct path){parent, name});
    if (folder >= 0) close(folder);
    if (folder != ABSENT) return false;
  }
  return true;
}

struct folder open_upper(struct folder root, struct folder parent, const char *name) {
  int upper = unless_changed(openat(parent.upper, name, READ_FLAGS | O_DIRECTORY), "open a folder");
  if (is_opaque(upper))
    return (struct folder){upper, -1, hides_nothing(parent.below, name) ? extend(parent.below, name) : NULL};
  char *redirect = read_note(upper, OVERLAY_XATTR "redirect"), *rest;
  if (!redirect) redirect = duplicate(name);
  struct folder found = *redirect == '/' ? root : parent;
  int passed = -1;
  for (char *part = redirect; (part = strtok_r(part, "/", &rest)); part = NULL) {
    found = look_below(found, part);
    if (passed >= 0) close(passed);
    passed = found.lower;
  }
  free(redirect);
  found.upper = upper;
  return found;
}

/* Says where the folder goes on in the layers below, if that is not under its own name in its parent. */
void add_notes(struct attributes *attributes, const struct path *below, const struct path *parent,
               const char *name) {
  static char text[XATTR_SIZE_MAX];
  if (!below) {
    erofs_add_xattr(attributes, OVERLAY_XATTR "opaque", "y", 1);
  } else if (below->parent != parent) {
    char *end = text + sizeof text, *start = end;
    for (; below->parent; below = below->parent) {
      size_t length = strlen(below->name);
      if ((size_t)(start - text) <= length) conclude("xattrs");
      start = memcpy(start - length, below->name, length);
      *--start = '/';
    }
    erofs_add_xattr(attributes, OVERLAY_XATTR "redirect", start, end - start);
  } else if (strcmp(below->name, name) != 0) {
    erofs_add_xattr(attributes, OVERLAY_XATTR "redirect", below->name, strlen(below->name));
  }
}
