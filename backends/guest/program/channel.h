// The connection to the host.
#pragma once
#include "request.h"

void channel_watch(void);
// Sends `body` as the answer to request `*id`, frees it, and sets `*id` to 0. An id of 0 gets no answer.
void reply(uint32_t *id, Bytes *body);
