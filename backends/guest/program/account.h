// Users and groups, from the sandbox's own /etc/passwd and /etc/group. For child processes only: the files
// are the workload's, and the memory is never freed.
#pragma once
#include <stdbool.h>
#include <sys/types.h>

#define GROUPS_MAX 256

typedef struct {
  uid_t uid;
  gid_t gid;
  const char *name, *home;  // NULL for a user that /etc/passwd does not list
  gid_t groups[GROUPS_MAX];
  int group_count;
} Account;

// `user` is a name or a number, then optionally a colon and a group. Numbers, and root, need not be listed.
bool find_account(const char *user, Account *account);
// "/" for a user that has none.
const char *home_of(const Account *account);
// The rest of a path that is "~" or begins with "~/". NULL for any other.
const char *under_home(const char *path);
// NULL for an id that is not listed.
const char *user_name(uid_t uid);
const char *group_name(gid_t gid);
