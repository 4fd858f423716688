// Puts files in place for an image build, in an image that need have no tar and no shell.
#pragma once

#define UNPACK_OPTION "--unpack"

// Runs as an ordinary workload process, and reads the records that docs/guest.md describes from descriptor 0.
_Noreturn void unpack(const char *owner);
