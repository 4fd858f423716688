#ifndef ROLLBOX_LAUNCHER_H
#define ROLLBOX_LAUNCHER_H

/* Ends the process if `result` is negative, naming the instruction, `what` and errno. Else returns it. */
long must(long result, const char *what);

/* Carries out a list of instructions that ends with NULL. Returns only if all of them succeeded. */
void perform(char **words);

void write_text(const char *path, int flags, const char *text);

/* The "layer" instruction. */
void mount_layer(char **args);

/* The "make-disk", "reach-disk", "abandon-disk", "overlay" and "measure-disk" instructions. */
void make_disk(char **args);
void reach_disk(char **args);
void abandon_disk(char **args);
void mount_overlay(char **args);
void measure_disk(char **args);

/* The "open-tap" instruction. */
void open_tap(char **args);

/* The "reclaim" and "prefetch" instructions. */
void reclaim_memory(char **args);
void prefetch_memory(char **args);

/* The "pack", "count-snapshots" and "copy-attributes" instructions. */
void pack_layer(char **args);
void count_snapshots(char **args);
void copy_attributes(char **args);

#endif
