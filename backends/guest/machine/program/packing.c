// Runs the host's own packer on the writable layer, in a child, which sends what it finds through a port of its own.
#include <fcntl.h>
#include <linux/fs.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "../../../host/program/launcher.h"
#include "../../../host/program/pack.h"
#include "init.h"

#define ALL_IDS "4294967295"

static pid_t packer;
static bool is_packer;

// A full VM's services are outside the workload, and go on running. This holds their writes back.
static void set_disk(unsigned long state) {
#ifdef FULL_VM
  int disk = open("/disk", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (disk >= 0) ioctl(disk, state, 0), close(disk);
#else
  (void)state;
#endif
}

static _Noreturn void pack(char **words) {
  static char lower[4096] = "/skeleton", top[16], folder[16];
  is_packer = true;
  int port = open_port("rollbox.files");
  fcntl(port, F_SETFL, 0);
  stream_begin(port, words[0]);
  // Each level of the tree keeps folders open.
  must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){65536, 65536}), "open files");
  set_disk(FIFREEZE);
  for (int index = 0; sprintf(folder, "/l/%d", index), access(folder, F_OK) == 0; index++) {
    strcat(strcat(lower, ":"), strcpy(top, folder));
  }
  char *earlier = getxattr(top, SNAPSHOT_MARK, NULL, 0) >= 0 ? top : "";
  pack_layer((char *[]){"/disk/upper", earlier, "/dev/null", "", "0", ALL_IDS, "0", "0", words[1], words[2], "0", "0",
                        words[3], lower});
  _exit(1);
}

void packing_fail(const char *why) {
  if (!is_packer) return;
  char verdict[256];
  snprintf(verdict, sizeof verdict, "failed %s", why);
  conclude(verdict);
}

void packing_stop(void) {
  if (packer > 0) kill(packer, SIGKILL), waitpid(packer, NULL, 0);
  packer = 0;
  set_disk(FITHAW);
}

// pack NONCE ENTRIES DEPTH MERGE
void packing_start(char **words) {
  packing_stop();
  if ((packer = must(fork(), "fork")) == 0) pack(words);
}

// Fails if the packer has ended without a verdict.
void packing_check(char **words) {
  (void)words;
  siginfo_t end = {0};
  must(waitid(P_PID, packer, &end, WEXITED | WNOHANG | WNOWAIT), "the packer");
  if (end.si_pid && end.si_status != 0) control_fail("the packer was killed");
}
