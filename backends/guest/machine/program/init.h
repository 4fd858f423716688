#ifndef ROLLBOX_INIT_H
#define ROLLBOX_INIT_H

#include <stdbool.h>
#include <stddef.h>

#define WORKLOAD "/sys/fs/cgroup/workload"
#define CHANNEL "/run/channel"
#define STALL "/run/stall"
enum { NONCE_BYTES = 32 };

// system.c. During a request, a failure of `must` is its answer. At any other time it ends the init.
long must(long result, const char *what);
void write_file(const char *path, const char *format, ...) __attribute__((format(printf, 2, 3)));
// Empty if the file cannot be read.
char *read_file(const char *path, char *text, size_t size);
void make_folder(const char *path);
void mount_new(const char *type, const char *target, unsigned long flags, const char *options);
long long monotonic_us(void);
// Opens the virtio-serial port of that name, once it is there.
int open_port(const char *name);

// machine.c: what a kernel that has just started lacks.
void set_up_machine(void);

// sandbox.c. The guest starts on an empty root, which gets the sandbox's files later. Returns its process id.
int start_guest(void);
void replace_guest_root(int guest, const char *root);

// root.c: the "boot" request, which sets the limits and mounts the sandbox's files at /root.
void boot(char **words);

// network.c
void set_up_network(char **words);

// relay.c and control.c. A pump moves what it can without waiting, and says whether that was anything.
void relay_open(int poller);
void relay_connect(const char *nonce);
bool relay_pump(void);
void control_open(int poller);
bool control_pump(void);
void control_tell(const char *event);
// Makes `why` the answer to the request that is being served, and does not return. Returns if there is none.
void control_fail(const char *why);

// packing.c and tree_stream.c: the requests that send the writable layer to the host.
void packing_start(char **words);
void packing_check(char **words);
void packing_stop(void);
// In the packer, tells the host why it has failed, and does not return.
void packing_fail(const char *why);
void stream_begin(int port, const char *nonce);

// backends/vm/program: the requests that only a full VM has.
void start_system(char **words);
void require_system(char **words);
void limit_commands(char **words);
void sync_system(char **words);

// guest.c
extern int guest_pid;
int listen_for_relay(void);
// Opens the descriptors that the guest is given, and returns its command line.
char **guest_words(const char *program, int channel);
// Serves the host until the guest has ended, and returns the init's exit code.
int serve_guest(int pid);
void poll_edges(int poller, int fd);

#endif
