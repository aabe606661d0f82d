#include "transport/eager_inbox.h"

#include <string.h>

static void fill(hs_message *receive, const void *data, size_t bytes)
{
    receive->error = bytes > receive->length ? "its message does not fit the receive" : NULL;
    if (!receive->error)
        memcpy(receive->buffer, data, receive->length = bytes);
}

bool hs_eager_inbox_post(hs_eager_inbox *inbox, hs_message *receive)
{
    if (!inbox->has_early || inbox->early_tag != receive->tag) {
        hs_message_queue_push(&inbox->receives, receive);
        return false;
    }
    inbox->has_early = false;
    fill(receive, inbox->room, inbox->early_bytes);
    return true;
}

bool hs_eager_inbox_deliver(hs_eager_inbox *inbox, uint64_t tag, const void *data, size_t bytes,
                            hs_message **ended)
{
    *ended = hs_message_queue_take(&inbox->receives, tag);
    if (*ended) {
        fill(*ended, data, bytes);
        return true;
    }
    if (inbox->has_early)
        return false;
    *inbox = (hs_eager_inbox){inbox->room, inbox->receives, true, tag, bytes};
    memcpy(inbox->room, data, bytes);
    return true;
}
