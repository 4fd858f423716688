/* Opens a virtual machine's tap device, which is in another network namespace. */
#include <fcntl.h>
#include <net/if.h>
#include <linux/if_tun.h>
#include <sched.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "launcher.h"

void open_tap(char **args) {
  const char *path = args[0], *name = args[1];
  if (*path) {
    int gate = must(open(path, O_RDONLY), path);
    must(setns(gate, CLONE_NEWNET), path);
    close(gate);
    /* Otherwise one would be made, in whatever namespace the path has come to mean. */
    if (if_nametoindex(name) == 0) must(-1, name);
  } else {
    must(unshare(CLONE_NEWNET), "unshare");
  }
  struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR};
  strncpy(request.ifr_name, name, IFNAMSIZ - 1);
  must(ioctl(must(open("/dev/net/tun", O_RDWR), "/dev/net/tun"), TUNSETIFF, &request), name);
}
