#include "account.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bytes.h"

#define TABLE_BYTES_MAX (4 << 20)

// NULL for anything but a regular file: opening a FIFO, or reading a device, might never end.
static char *read_table(const char *path) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
  if (fd < 0) return NULL;
  struct stat about;
  char *text = NULL;
  if (fstat(fd, &about) == 0 && S_ISREG(about.st_mode)) {
    size_t size = MIN(about.st_size, TABLE_BYTES_MAX);
    text = calloc(1, size + 1);
    if (text && read(fd, text, size) < 0) text = NULL;
  }
  close(fd);
  return text;
}

// Splits off the next line that has at least `count` fields.
static bool next_row(char **table, char **fields, int count) {
  for (char *line; (line = strsep(table, "\n"));) {
    int found = 0;
    while (found < count && line) fields[found++] = strsep(&line, ":");
    if (found == count) return true;
  }
  return false;
}

static bool parse_id(const char *text, unsigned *id) {
  char *end;
  unsigned long long value = strtoull(text, &end, 10);
  if (*text < '0' || *text > '9' || *end || value >= UINT32_MAX) return false;
  *id = value;
  return true;
}

static bool find_user(const char *name, Account *account) {
  enum { NAME, UID = 2, GID, HOME = 5, FIELDS };
  bool numeric = parse_id(name, &account->uid);
  char *table = read_table("/etc/passwd"), *row[FIELDS];
  while (next_row(&table, row, FIELDS)) {
    unsigned uid, gid;
    if (!parse_id(row[UID], &uid) || !parse_id(row[GID], &gid)) continue;
    if (numeric ? uid != account->uid : strcmp(row[NAME], name) != 0) continue;
    *account = (Account){.uid = uid, .gid = gid, .name = row[NAME], .home = row[HOME]};
    return true;
  }
  return numeric || !strcmp(name, "root");
}

static bool is_member(char *members, const char *name) {
  for (char *member; (member = strsep(&members, ","));) {
    if (!strcmp(member, name)) return true;
  }
  return false;
}

// As in Docker, naming a group gives that group alone.
static bool find_groups(const char *group, Account *account) {
  enum { NAME, GID = 2, MEMBERS, FIELDS };
  if (group ? parse_id(group, &account->gid) : !account->name) return true;
  char *table = read_table("/etc/group"), *row[FIELDS];
  while (next_row(&table, row, FIELDS)) {
    unsigned gid;
    if (!parse_id(row[GID], &gid)) continue;
    if (group && !strcmp(row[NAME], group)) {
      account->gid = gid;
      return true;
    }
    if (!group && account->group_count < GROUPS_MAX && is_member(row[MEMBERS], account->name)) {
      account->groups[account->group_count++] = gid;
    }
  }
  if (group && strcmp(group, "root") != 0) return false;
  if (group) account->gid = 0;
  return true;
}

// Without this, running a set-group-id program would shed the primary group, and the denials that go with it.
static void add_primary_group(Account *account) {
  for (int index = 0; index < account->group_count; index++) {
    if (account->groups[index] == account->gid) return;
  }
  if (account->group_count < GROUPS_MAX) account->group_count++;
  account->groups[account->group_count - 1] = account->gid;
}

bool find_account(const char *user, Account *account) {
  *account = (Account){0};
  char *group = strdup(*user ? user : "0");
  if (!group) return false;
  char *name = strsep(&group, ":");
  if (!find_user(name, account) || !find_groups(group && *group ? group : NULL, account)) return false;
  add_primary_group(account);
  return true;
}

const char *home_of(const Account *account) {
  return account->home && *account->home == '/' ? account->home : "/";
}

const char *under_home(const char *path) {
  return path[0] == '~' && (!path[1] || path[1] == '/') ? path + 1 + strspn(path + 1, "/") : NULL;
}

typedef struct Name {
  struct Name *next;
  unsigned id;
  const char *text;
} Name;

// A listing asks for every file, so each table is read once.
static Name *read_names(const char *path) {
  enum { NAME, ID = 2, FIELDS };
  Name *first = NULL, **last = &first;
  char *table = read_table(path), *row[FIELDS];
  for (unsigned id; next_row(&table, row, FIELDS);) {
    if (!parse_id(row[ID], &id)) continue;
    if (!(*last = malloc(sizeof **last))) break;
    **last = (Name){NULL, id, row[NAME]};
    last = &(*last)->next;
  }
  return first;
}

static const char *name_in(Name **names, const char *path, unsigned id) {
  if (!*names) *names = read_names(path);
  for (const Name *name = *names; name; name = name->next) {
    if (name->id == id) return name->text;
  }
  return NULL;
}

const char *user_name(uid_t uid) {
  static Name *users;
  return name_in(&users, "/etc/passwd", uid);
}

const char *group_name(gid_t gid) {
  static Name *groups;
  return name_in(&groups, "/etc/group", gid);
}
