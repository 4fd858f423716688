#pragma once
#include <stdbool.h>
#include <sys/stat.h>

/* Exit codes. Any other is a failure of this machine. */
enum { REFUSED = 65, NO_ROOM = 73 };

/* Leaves room, under PATH_MAX, for the folder that holds the layer. */
enum { PATH_BYTES_MAX = 3800 };

/* The entry at hand, for messages. */
extern const char *current_name;
/* The folder of the layer. */
extern int root;

_Noreturn void give_up(int code, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* Gives up if `result` is negative. errno decides whose fault that is. */
long must(long result, const char *action);

/* A name in an open folder. Calls on it must not follow a link. */
typedef struct {
  int folder;
  const char *name;
  struct stat folder_before;
} Place;

/* Resolves `path` as if `top` were the root of the file system. */
int open_within(int top, const char *path, int flags);
/* Makes the folders above `path` that are missing, dated `time`. */
Place enter(char *path, struct timespec time);
/* Puts the folder's date back, and closes it. */
void leave(Place place);
/* Frees the name, and says whether something had it. */
bool clear(Place place);
void make_opaque(int folder);
void make_whiteout(Place place);
/* Does name by name what an opaque root would, since overlayfs ignores that. */
void hide_all_of(int lower);
void mark_listed(int folder);
/* Prints the path of each folder that the archive never listed, ended by a zero
 * byte. */
void print_unlisted(void);
