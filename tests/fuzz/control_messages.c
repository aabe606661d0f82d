/* Fuzzes the control messages that flow control and the control plane read, over a mock transport.
 *
 * Each message in the input starts with a byte for the tenths of a second that pass first, a byte
 * for the rank that is awaited meanwhile, and two bytes for its length. The secret is 0.
 */
#include "tests/fuzz/fuzz.h"

#include "transport/membership/control_plane.h"

enum { RANKS = 8, OWN = 2, CAPACITY = 128 };

typedef struct {
    hs_transport transport;
    double now;
    hs_message *posted[CAPACITY], *done[CAPACITY];
    int posted_count, done_count;
} mock;

static hs_post_result post(hs_transport *transport, hs_message *request)
{
    mock *s = (mock *)transport;
    FUZZ_ASSERT(s->posted_count < CAPACITY && s->done_count < CAPACITY);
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
    mock *s = (mock *)transport;
    int count = 0;
    while (count < room && s->done_count > 0)
        done[count++] = s->done[--s->done_count];
    return count;
}

static double now(hs_transport *transport)
{
    return ((mock *)transport)->now;
}

static void deliver(mock *s, fuzz_input *in)
{
    uint16_t length;
    fuzz_take(in, &length, sizeof length);
    FUZZ_ASSERT(s->posted_count > 0); /* A receive for control messages is always posted. */
    hs_message *request = s->posted[--s->posted_count];
    request->error = length > request->length ? "it is too long" : NULL;
    request->length = hs_min(length, request->length);
    fuzz_take(in, request->buffer, request->length);
    s->done[s->done_count++] = request;
}

/* The engine indexes its tables by these, and returns the status to the program. */
static void check_state(const hs_control_plane *control)
{
    const hs_failure *failure = hs_control_plane_failure(control);
    FUZZ_ASSERT(-1 <= control->blocker && control->blocker < RANKS);
    FUZZ_ASSERT(0 <= control->furthest.rank && control->furthest.rank < RANKS);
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
    mock s = {{OWN, RANKS, 1500, 64, .post = post, .poll = poll, .now = now}};
    hs_rank_map rank_map = {hosts, NULL, RANKS, OWN};
    hs_control_plane *control = &(hs_control_plane){0};
    FUZZ_ASSERT(hs_control_plane_open(control, &s.transport, (uint64_t[]){0, 0}, &rank_map, 30,
                                      0.5) == HEARSAY_OK);
    hs_flow_control *flow_control = control->flow_control;
    hs_message message = {.sending = true, .peer = 1};
    hs_flow_control_submit(flow_control, &message, 0, 1 << 16);
    char word[8];
    hs_message eager = {.peer = 1, .buffer = word, sizeof word};
    hs_flow_control_submit(flow_control, &eager, 0, sizeof word);
    hs_flow_control_flush(flow_control);
    FUZZ_ASSERT(s.done_count == 1 && s.done[0] != &message); /* it has no credit yet */
    while (in.left > 0) {
        s.now += fuzz_byte(&in) / 10.0;
        int awaited = fuzz_byte(&in) % RANKS;
        hs_control_plane_poll(control, s.now, awaited == OWN ? -1 : awaited);
        deliver(&s, &in);
        while (hs_flow_control_poll(flow_control))
            hs_flow_control_flush(flow_control);
        check_state(control);
    }
    fuzz_accepted += !message.pending && control->furthest.half_step > 0;
    hs_control_plane_close(control);
}
