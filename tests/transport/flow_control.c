/* Tests which of two ranks sends first on a provider where simultaneous connects fail, and what
 * counts as hearing from a rank. The transport is a mock that only records what is posted. */
#include "transport/flow_control.h"
#include "tests/support/suite.h"

#include <string.h>

SUITE(flow_control, QUICK);

enum { LOWER, OWN, HIGHER, RANKS };
enum { LONG = 1 << 16 }; /* the length of a receive that is not eager */

typedef struct {
    hs_transport transport;
    hs_flow_control *flow_control;
    double clock;
    hs_message *posted_receive, *arrived, *sent[RANKS];
} recorder;

static hs_post_result post(hs_transport *transport, hs_message *request)
{
    recorder *r = (recorder *)transport;
    *(request->sending ? &r->sent[request->peer] : &r->posted_receive) = request;
    return HS_POSTED;
}

static int poll_arrival(hs_transport *transport, hs_message **done, int room)
{
    *done = ((recorder *)transport)->arrived;
    return *done != NULL;
}

static double now(hs_transport *transport)
{
    return ((recorder *)transport)->clock;
}

static size_t write_nothing(void *self, int peer, void *out, size_t capacity)
{
    return 0;
}

static void ignore_sending(void *self, int peer)
{
}

static void read_nothing(void *self, int peer, const void *in, size_t bytes)
{
}

static int times_heard;

static void count_heard(void *self, int peer)
{
    times_heard++;
}

static void open_rank(recorder *r, int rank, bool simultaneous_connect_fails)
{
    *r = (recorder){{rank, RANKS, 1 << 20, 100, .post = post, .poll = poll_arrival, .now = now,
                     .simultaneous_connect_fails = simultaneous_connect_fails},
                    .clock = 7};
    hs_control_handler listener = {NULL, write_nothing, ignore_sending, read_nothing,
                                   .heard = count_heard};
    cr_assert_eq(
        hs_flow_control_open(&r->flow_control, &r->transport, (uint64_t[]){1, 2}, listener),
        HEARSAY_OK);
}

static bool notifies(recorder *r, int peer)
{
    hs_flow_control_notify(r->flow_control, peer);
    hs_flow_control_flush(r->flow_control);
    return r->sent[peer] != NULL;
}

/* Completes the receive that was posted last. */
static void receive(recorder *r, const hs_message *sent)
{
    r->arrived = r->posted_receive;
    r->arrived->length = sent->length;
    memcpy(r->arrived->buffer, sent->buffer, sent->length);
    hs_flow_control_poll(r->flow_control);
}

Test(flow_control, the_higher_rank_delays_its_first_message_if_simultaneous_connects_fail)
{
    for (int connects_clash = 0; connects_clash < 2; connects_clash++) {
        recorder r;
        open_rank(&r, OWN, connects_clash);
        cr_expect(notifies(&r, HIGHER));
        cr_expect_eq(notifies(&r, LOWER), !connects_clash);
        r.clock += 0.3;
        cr_expect(notifies(&r, LOWER));
        hs_flow_control_close(r.flow_control);
    }
}

Test(flow_control, a_lower_rank_with_data_connects_first_and_is_answered_at_once)
{
    recorder own, lower;
    open_rank(&own, OWN, true);
    open_rank(&lower, LOWER, true);
    cr_expect_not(notifies(&own, LOWER));
    hs_message data = {.sending = true, .peer = OWN};
    hs_flow_control_submit(lower.flow_control, &data, 0, LONG);
    hs_flow_control_flush(lower.flow_control);
    const hs_message *control_message = lower.sent[OWN];
    cr_assert(control_message && control_message != &data);

    receive(&own, control_message);
    cr_expect(notifies(&own, LOWER));
    hs_flow_control_close(own.flow_control);
    hs_flow_control_close(lower.flow_control);
}

/* Completes the latest control message to the peer, and has the peer read it. */
static void carry(recorder *from, recorder *to)
{
    hs_flow_control_flush(from->flow_control);
    hs_flow_control_flush(to->flow_control);
    from->arrived = from->sent[to->transport.rank];
    from->sent[to->transport.rank] = NULL;
    if (!from->arrived)
        return;
    receive(to, from->arrived);
    hs_flow_control_poll(from->flow_control);
}

Test(flow_control, one_short_message_goes_ahead_of_its_credit_and_the_next_waits)
{
    recorder own, lower;
    open_rank(&own, OWN, false);
    open_rank(&lower, LOWER, false);
    hs_flow_control_notify(lower.flow_control, OWN);
    carry(&lower, &own);
    char words[2][4] = {"one", "two"}, arrived[2][4];
    hs_message sends[2], receives[2];
    for (int i = 0; i < 2; i++) {
        sends[i] = (hs_message){.sending = true, LOWER, .buffer = words[i], 4};
        receives[i] = (hs_message){.peer = OWN, .buffer = arrived[i], 4};
        hs_flow_control_submit(own.flow_control, &sends[i], i, 4);
        carry(&own, &lower);
    }
    cr_expect(!sends[0].pending && sends[1].pending);
    for (int i = 0; i < 2; i++) {
        hs_flow_control_submit(lower.flow_control, &receives[i], i, 4);
        carry(&lower, &own);
        cr_expect(!receives[i].pending && strcmp(arrived[i], words[i]) == 0);
        carry(&own, &lower);
    }
    hs_flow_control_close(own.flow_control);
    hs_flow_control_close(lower.flow_control);
}

Test(flow_control, data_is_a_sign_of_life_on_a_long_link)
{
    for (int is_long = 0; is_long < 2; is_long++) {
        recorder own, lower;
        open_rank(&own, OWN, false);
        open_rank(&lower, LOWER, false);
        hs_flow_control_flush(lower.flow_control);
        cr_assert(notifies(&own, LOWER));
        receive(&lower, own.sent[LOWER]);
        cr_assert(notifies(&lower, OWN));
        own.clock += is_long ? 0.1 : 1e-4;
        receive(&own, lower.sent[OWN]);

        hs_message data = {.peer = LOWER, .buffer = &(char){0}, .length = 1};
        hs_flow_control_submit(own.flow_control, &data, 0, LONG);
        hs_flow_control_flush(own.flow_control);
        receive(&own, &(hs_message){.buffer = &(char){1}, .length = 1});
        cr_expect(!data.pending && times_heard == is_long);
        hs_flow_control_close(own.flow_control);
        hs_flow_control_close(lower.flow_control);
    }
}
