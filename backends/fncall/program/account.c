// An image's user means the same here as in a sandbox.
#include "../../guest/program/account.c"
