/* A roll call on a virtual clock. Three bytes give the job's size, this rank, and how many tries at
 * connecting fail. Each datagram then has a byte of tenths of a second before it comes, and is
 * spelt out but for its cause, which is one byte over and over. */
#include "tests/fuzz/fuzz.h"

#include "transport/membership/agreement.h"

enum { MOST_RANKS = 70, BEFORE_CAUSE = 16, PATIENCE = 60 };

typedef struct {
    hs_line line;
    fuzz_input in;
    int rank, size, failures;
    double now, heard_at;
} stand_in;

static void send_datagram(hs_line *line, int rank, const void *data, size_t bytes)
{
    const stand_in *s = (stand_in *)line;
    PROMISE(0 <= rank && rank < s->size && rank != s->rank);
    PROMISE(memchr((const char *)data + BEFORE_CAUSE, '\0', HS_CAUSE_BYTES));
}

static size_t receive(hs_line *line, void *data, size_t room)
{
    stand_in *s = (stand_in *)line;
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
static void wait(hs_line *line, double seconds)
{
    stand_in *s = (stand_in *)line;
    s->now += seconds;
    PROMISE(seconds > 0 && s->now < s->heard_at + PATIENCE);
}

static double now(hs_line *line)
{
    return ((stand_in *)line)->now;
}

static hearsay_status connect_roster(hs_line *line, const hs_roster *roster, uint64_t attempt,
                                     hs_connection *connection)
{
    stand_in *s = (stand_in *)line;
    PROMISE(2 * roster->count > s->size && roster->count <= s->size && attempt % 2 == 0);
    PROMISE(0 <= roster->place && roster->ranks[roster->place] == s->rank);
    for (int place = 0; place < roster->count; place++)
        PROMISE(roster->ranks[place] <
                (place + 1 < roster->count ? roster->ranks[place + 1] : s->size));
    return s->failures-- > 0 ? hs_fail(HEARSAY_ERROR_PEER, "nobody came") : HEARSAY_OK;
}

void fuzz_roll(const uint8_t *data, size_t size)
{
    static const hs_logger logger = {HS_QUIET};
    stand_in s = {{send_datagram, receive, wait, now, connect_roster}, {data, size}};
    s.size = 2 + fuzz_byte(&s.in) % (MOST_RANKS - 1);
    s.rank = fuzz_byte(&s.in) % s.size;
    s.failures = fuzz_byte(&s.in) % 10;
    int next = (s.rank + 1) % s.size;
    hs_roll *roll;
    hs_roster first = {.count = s.size, .place = s.rank};
    PROMISE(hs_roll_open(&roll, &s.line, &first, 1, &logger) == HEARSAY_OK);
    for (int losses = 0, goes_on = true; goes_on && losses < 3; losses++) {
        hs_roll_accuse(roll, next, "it was silent");
        PROMISE(hs_roll_is_called(roll));
        hs_roster roster;
        hs_connection connection;
        hs_watch watch = {1, {next}, {s.now + 1}};
        goes_on = fuzz_succeeded(hs_roll_regroup(roll, watch, &roster, &connection));
        fuzz_accepted += goes_on;
        free(roster.ranks);
    }
    hs_roll_close(roll);
}
