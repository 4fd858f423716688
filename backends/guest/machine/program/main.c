// PID 1 of a microVM. It starts the guest as a container runtime would, and connects it to the host.
#include "init.h"

int main(void) {
  set_up_machine();
  // The kernel panics when its init ends, and that is how the host hears of it.
  return serve_guest(start_guest());
}
