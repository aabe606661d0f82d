/* Fuzzes the membership agreement, over a mock out-of-band channel with a virtual clock.
 *
 * Three bytes of the input give the job's size, this rank, and how many attempts to connect fail.
 * Each datagram then has a byte for the tenths of a second before it arrives, followed by its
 * bytes, except that the text of its cause is given as one byte to repeat.
 */
#include "tests/fuzz/fuzz.h"

#include "transport/membership/agreement.h"

enum { MAX_RANKS = 70, BEFORE_CAUSE = 16, TIMEOUT_SECONDS = 60 };

typedef struct {
    hs_oob oob;
    fuzz_input in;
    int rank, size, failures;
    double now, heard_at;
} mock;

static void send_datagram(hs_oob *oob, int rank, const void *data, size_t bytes)
{
    const mock *s = (mock *)oob;
    FUZZ_ASSERT(0 <= rank && rank < s->size && rank != s->rank);
    FUZZ_ASSERT(memchr((const char *)data + BEFORE_CAUSE, '\0', HS_CAUSE_BYTES));
}

static size_t receive(hs_oob *oob, void *data, size_t room)
{
    mock *s = (mock *)oob;
    if (s->in.left == 0 || s->now < s->heard_at + s->in.at[0] % 32 / 10.0)
        return 0;
    s->heard_at = s->now;
    bool is_short = fuzz_byte(&s->in) == UINT8_MAX;
    char *cause = (char *)data + BEFORE_CAUSE;
    fuzz_take(&s->in, data, BEFORE_CAUSE);
    memset(cause, fuzz_byte(&s->in), HS_CAUSE_BYTES);
    fuzz_take(&s->in, cause + HS_CAUSE_BYTES, room - BEFORE_CAUSE - HS_CAUSE_BYTES);
    return room - is_short;
}

/* A rank that hears nothing must give up. */
static void wait(hs_oob *oob, double seconds)
{
    mock *s = (mock *)oob;
    s->now += seconds;
    FUZZ_ASSERT(seconds > 0 && s->now < s->heard_at + TIMEOUT_SECONDS);
}

static double now(hs_oob *oob)
{
    return ((mock *)oob)->now;
}

static hearsay_status connect_members(hs_oob *oob, const hs_rank_map *rank_map, uint64_t attempt,
                                      hs_connection *connection)
{
    mock *s = (mock *)oob;
    FUZZ_ASSERT(2 * rank_map->count > s->size && rank_map->count <= s->size && attempt % 2 == 0);
    FUZZ_ASSERT(0 <= rank_map->dense_rank && rank_map->ranks[rank_map->dense_rank] == s->rank);
    for (int dense_rank = 0; dense_rank < rank_map->count; dense_rank++)
        FUZZ_ASSERT(rank_map->ranks[dense_rank] <
                    (dense_rank + 1 < rank_map->count ? rank_map->ranks[dense_rank + 1] : s->size));
    return s->failures-- > 0 ? hs_fail(HEARSAY_ERROR_PEER, "nobody came") : HEARSAY_OK;
}

void fuzz_membership(const uint8_t *data, size_t size)
{
    static const hs_logger logger = {HS_QUIET};
    mock s = {{send_datagram, receive, wait, now, connect_members}, {data, size}};
    s.size = 2 + fuzz_byte(&s.in) % (MAX_RANKS - 1);
    s.rank = fuzz_byte(&s.in) % s.size;
    s.failures = fuzz_byte(&s.in) % 10;
    int next = (s.rank + 1) % s.size;
    hs_agreement *agreement;
    hs_rank_map first = {.count = s.size, .dense_rank = s.rank};
    FUZZ_ASSERT(hs_agreement_open(&agreement, &s.oob, &first, 1, &logger) == HEARSAY_OK);
    for (int losses = 0, goes_on = true; goes_on && losses < 3; losses++) {
        hs_agreement_suspect(agreement, next, "it was silent");
        FUZZ_ASSERT(hs_agreement_poll(agreement));
        hs_rank_map rank_map;
        hs_connection connection;
        hs_heartbeat watch = {.timeout = 1, .degree = 1, .neighbours = {next}, .heard_at = {s.now}};
        goes_on =
            fuzz_succeeded(hs_agreement_reconfigure(agreement, watch, &rank_map, &connection));
        fuzz_accepted += goes_on;
        free(rank_map.ranks);
    }
    hs_agreement_close(agreement);
}
