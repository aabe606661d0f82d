/* Notes for a rank's messenger and overlay. Each has a byte of tenths of a second that pass first,
 * a byte for the rank that is awaited meanwhile, and two for its length. The secret is 0. */
#include "tests/fuzz/fuzz.h"

#include "transport/membership/control_plane.h"

enum { RANKS = 8, OWN = 2, ROOM = 128 };

typedef struct {
    hs_transport transport;
    double now;
    hs_message *posted[ROOM], *done[ROOM];
    int posted_count, done_count;
} stand_in;

static hs_post_result post(hs_transport *transport, hs_message *request)
{
    stand_in *s = (stand_in *)transport;
    FUZZ_ASSERT(s->posted_count < ROOM && s->done_count < ROOM);
    FUZZ_ASSERT(!request->sending || (0 <= request->peer && request->peer < RANKS));
    FUZZ_ASSERT(request->length <= transport->max_message);
    if (request->sending)
        s->done[s->done_count++] = request;
    else
        s->posted[s->posted_count++] = request;
    return HS_POSTED;
}

static int poll(hs_transport *transport, hs_message **done, int room)
{
    stand_in *s = (stand_in *)transport;
    int count = 0;
    while (count < room && s->done_count > 0)
        done[count++] = s->done[--s->done_count];
    return count;
}

static double now(hs_transport *transport)
{
    return ((stand_in *)transport)->now;
}

static void deliver(stand_in *s, fuzz_input *in)
{
    uint16_t length;
    fuzz_take(in, &length, sizeof length);
    FUZZ_ASSERT(s->posted_count > 0); /* there is always a receive for a note */
    hs_message *request = s->posted[--s->posted_count];
    request->error = length > request->length ? "it is too long" : NULL;
    request->length = hs_min(length, request->length);
    fuzz_take(in, request->buffer, request->length);
    s->done[s->done_count++] = request;
}

/* The engine indexes its tables by these, and returns the status to the program. */
static void check_knowledge(const hs_control_plane *o)
{
    const hs_failure *failure = hs_control_plane_failure(o);
    FUZZ_ASSERT(-1 <= hs_control_plane_root_of_wait(o) && hs_control_plane_root_of_wait(o) < RANKS);
    FUZZ_ASSERT(0 <= hs_control_plane_furthest(o).rank &&
                hs_control_plane_furthest(o).rank < RANKS);
    if (!failure)
        return;
    FUZZ_ASSERT(HEARSAY_ERROR_POISON <= failure->status && failure->status < 0);
    FUZZ_ASSERT(-1 <= failure->failed_rank && failure->failed_rank < RANKS);
    FUZZ_ASSERT(memchr(failure->cause, '\0', sizeof failure->cause));
}

void fuzz_control_messages(const uint8_t *data, size_t size)
{
    static const char *const hosts[RANKS] = {"a", "b", "c", "d", "e", "f", "g", "h"};
    fuzz_input in = {data, size};
    stand_in s = {{OWN, RANKS, 1500, 64, .post = post, .poll = poll, .now = now}};
    hs_rank_map rank_map = {hosts, NULL, RANKS, OWN};
    hs_control_plane_settings settings = {.peer_timeout = 30, .rank_map = &rank_map, .beat = 0.5};
    hs_control_plane *o;
    FUZZ_ASSERT(hs_control_plane_open(&o, &s.transport, &settings) == HEARSAY_OK);
    hs_flow_control *m = hs_control_plane_flow_control(o);
    hs_message message = {.sending = true, .peer = 1};
    hs_flow_control_submit(m, &message, 0);
    hs_flow_control_flush(m);
    FUZZ_ASSERT(s.done_count == 0); /* it has no credit yet */
    while (in.left > 0) {
        s.now += fuzz_byte(&in) / 10.0;
        int awaited = fuzz_byte(&in) % RANKS;
        hs_control_plane_poll(o, s.now, awaited == OWN ? -1 : awaited);
        deliver(&s, &in);
        while (hs_flow_control_poll(m))
            hs_flow_control_flush(m);
        check_knowledge(o);
    }
    fuzz_accepted += !message.pending && hs_control_plane_furthest(o).half_step > 0;
    hs_control_plane_close(o);
}
