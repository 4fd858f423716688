// The connection to the host.
#pragma once
#include "request.h"

bool channel_has_host(void);
// Whether bulk data may be sent now without keeping other replies waiting for long.
bool channel_has_room(void);
void channel_flush(void);
void channel_watch(void);
// Sends `body` as the answer to request `*id`, frees it, and sets `*id` to 0. An id of 0 gets no answer.
void reply(uint32_t *id, Bytes *body);
