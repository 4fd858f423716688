#ifndef ROLLBOX_KEEPER_H
#define ROLLBOX_KEEPER_H

/* Ends the process if `result` is negative, naming `what` and errno. Else returns it. */
long must(long result, const char *what);

/* Becomes the program that follows "--" in `words`, as `user` and in a root of its own. keeper.c has the words. */
_Noreturn void confine(char **words, unsigned user);

void save_pages(const char *pid, const char *name, unsigned long long size_bytes, const char *output);

#endif
