#ifndef ROLLBOX_AGENT_H
#define ROLLBOX_AGENT_H

#include "../../guest/machine/program/init.h"

// systemd turns off the controllers that it does not use itself, unless a cgroup hands them on.
void keep_controllers(void);

// service.c: on a user's own disk. Starts `program` on the system's root, and returns its process id.
int start_guest_in_system(const char *program);

#endif
