// Connections to the sandbox's own TCP ports.
#pragma once
#include "request.h"

void ports_serve(Request *request);
// Answers the waits that are over, and ends the connections that nobody asks about.
void ports_advance(void);
void ports_watch(void);
// The host has come or gone. Nothing is owed to it, and its absence is not held against any connection.
void ports_drop_waiters(void);
