/* Who makes the first contact, on a transport that only records what is posted. */
#include "transport/flow_control.h"

#include <criterion/criterion.h>
#include <string.h>

enum { LOWER, OWN, HIGHER, RANKS };

typedef struct {
    hs_transport transport;
    hs_messenger *messenger;
    double clock;
    hs_request *inbox, *arrived, *sent[RANKS];
} recorder;

static hs_posting post(hs_transport *transport, hs_request *request)
{
    recorder *r = (recorder *)transport;
    *(request->sending ? &r->sent[request->peer] : &r->inbox) = request;
    return HS_POSTED;
}

static int poll_arrival(hs_transport *transport, hs_request **done, int room)
{
    *done = ((recorder *)transport)->arrived;
    return *done != NULL;
}

static double now(hs_transport *transport)
{
    return ((recorder *)transport)->clock;
}

static size_t write_nothing(void *self, int peer, void *out)
{
    return 0;
}

static void read_nothing(void *self, int peer, const void *in, size_t bytes)
{
}

static void open_rank(recorder *r, int rank, bool dials_clash)
{
    *r = (recorder){{rank, RANKS, 1 << 20, 100, .post = post, .poll = poll_arrival, .now = now,
                     .dials_clash = dials_clash},
                    .clock = 7};
    hs_listener listener = {NULL, write_nothing, read_nothing};
    cr_assert_eq(hs_messenger_open(&r->messenger, &r->transport, (uint64_t[]){1, 2}, listener),
                 HEARSAY_OK);
}

static bool notifies(recorder *r, int peer)
{
    hs_notify(r->messenger, peer);
    hs_messenger_flush(r->messenger);
    return r->sent[peer] != NULL;
}

Test(messenger, where_dials_clash_the_higher_rank_waits_for_a_while)
{
    for (int clash = 0; clash < 2; clash++) {
        recorder r;
        open_rank(&r, OWN, clash);
        cr_expect(notifies(&r, HIGHER));
        cr_expect_eq(notifies(&r, LOWER), !clash);
        r.clock += 0.3;
        cr_expect(notifies(&r, LOWER));
        hs_messenger_close(r.messenger);
    }
}

Test(messenger, a_lower_rank_with_data_dials_and_is_answered_at_once)
{
    recorder own, lower;
    open_rank(&own, OWN, true);
    open_rank(&lower, LOWER, true);
    cr_expect_not(notifies(&own, LOWER));
    hs_request data = {.sending = true, .peer = OWN};
    hs_submit(lower.messenger, &data, 0);
    hs_messenger_flush(lower.messenger);
    const hs_request *note = lower.sent[OWN];
    cr_assert(note && note != &data);

    own.arrived = own.inbox;
    own.arrived->length = note->length;
    memcpy(own.arrived->buffer, note->buffer, note->length);
    hs_messenger_poll(own.messenger);
    cr_expect(notifies(&own, LOWER));
    hs_messenger_close(own.messenger);
    hs_messenger_close(lower.messenger);
}
