/* Matches one peer's eager messages (flow_control.h) with their receives, in whichever order the
 * two come. It has room for one message whose receive has not been posted. */
#pragma once

#include "transport/message_queue.h"

/* Set the first field, and zero the rest. */
typedef struct {
    char *room; /* for the longest eager message */
    hs_message_queue receives;
    bool has_early;
    uint64_t early_tag;
    size_t early_bytes;
} hs_eager_inbox;

/* Returns whether the receive has ended already. One that has ended may have an `error`. */
bool hs_eager_inbox_post(hs_eager_inbox *, hs_message *receive);

/* Sets `*ended` to the receive that the message has ended, or to NULL. Returns false if the message
 * has neither a receive nor room. */
bool hs_eager_inbox_deliver(hs_eager_inbox *, uint64_t tag, const void *data, size_t bytes,
                            hs_message **ended);
