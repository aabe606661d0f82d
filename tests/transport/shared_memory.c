/* Tests the shared-memory transport by itself. Its ranks are in one process, and take turns. */
#include "base/memory.h"
#include "base/random.h"
#include "tests/support/suite.h"
#include "transport/shm/shm.h"

#include <stdlib.h>
#include <string.h>

SUITE(shared_memory, QUICK);

enum { RANKS = 3, LONGEST = 700000 };

static hs_transport *ranks[RANKS];

static void open_ranks(void)
{
    uint64_t job;
    cr_assert(!hs_entropy(&job, sizeof job));
    for (int rank = 0; rank < RANKS; rank++)
        cr_assert(!hs_shm_open(&ranks[rank], job, rank, RANKS, NULL));
    hs_shm_unlink(ranks[0]);
}

static void close_ranks(void)
{
    for (int rank = 0; rank < RANKS; rank++)
        ranks[rank]->close(ranks[rank]);
}

static void post(int rank, hs_message *request)
{
    request->pending = true;
    cr_assert_eq(ranks[rank]->post(ranks[rank], request), HS_POSTED);
}

static void poll_rank(int rank)
{
    hs_message *done[2];
    for (int i = ranks[rank]->poll(ranks[rank], done, HS_COUNT(done)); i > 0; i--)
        done[i - 1]->pending = false;
}

/* The bytes have every bit set often enough to look like headers in a later lap. */
static char *random_bytes(void)
{
    char *bytes = malloc(LONGEST + 1);
    cr_assert(bytes);
    for (size_t i = 0; i <= LONGEST; i++)
        bytes[i] = (char)hs_random(1, i);
    return bytes;
}

Test(shared_memory, messages_of_any_length_arrive_whole_in_the_receive_with_their_tag)
{
    open_ranks();
    char *sent = random_bytes(), *received = malloc(2 * (size_t)LONGEST);
    uint64_t draws = 0;
    for (uint64_t turn = 0; turn < 300; turn++) {
        hs_message sends[2], receives[2];
        for (int i = 0; i < 2; i++) {
            size_t most = (size_t[]){1, 100, 5000, LONGEST}[hs_random(2, draws++) % 4];
            sends[i] = (hs_message){
                .sending = true, 1, turn + (uint64_t)i, sent + i, hs_random(2, draws++) % most};
            receives[i] = (hs_message){.peer = turn % 2 ? 0 : -1,
                                       sends[i].tag,
                                       received + (size_t)i * LONGEST,
                                       LONGEST,
                                       .bypasses_cache = turn % 3 == 0};
            post(0, &sends[i]);
        }
        poll_rank(1); /* too early */
        post(1, &receives[1]);
        post(1, &receives[0]);
        while (sends[0].pending || sends[1].pending || receives[0].pending || receives[1].pending)
            poll_rank((int)(hs_random(2, draws++) % 2));
        for (int i = 0; i < 2; i++)
            cr_assert(!receives[i].error && receives[i].length == sends[i].length &&
                      memcmp(receives[i].buffer, sent + i, sends[i].length) == 0);
    }
    free(sent);
    free(received);
    close_ranks();
}

Test(shared_memory, a_rank_that_stops_within_a_message_holds_up_no_other_pair)
{
    open_ranks();
    char *sent = random_bytes(), *received = malloc(LONGEST), word[8];
    hs_message cut = {.sending = true, 0, 1, sent, LONGEST}, unread = cut;
    hs_message rest = {.peer = 2, 1, received, LONGEST};
    unread.peer = 2;
    post(0, &rest);
    post(2, &cut);
    post(1, &unread);
    hs_message send = {.sending = true, 0, 2, sent, sizeof word};
    hs_message receive = {.peer = -1, 2, word, sizeof word};
    post(1, &send);
    post(0, &receive);
    for (int i = 0; i < 20; i++)
        poll_rank(i % 2);
    cr_expect(rest.pending && unread.pending);
    cr_expect(!send.pending && !receive.pending && memcmp(word, sent, sizeof word) == 0);
    free(sent);
    free(received);
    close_ranks();
}

Test(shared_memory, a_message_that_is_too_long_fails_its_receive_and_spares_the_next)
{
    open_ranks();
    char *sent = random_bytes(), *received = malloc(LONGEST);
    for (size_t excess = 2; excess-- > 0;) {
        hs_message send = {.sending = true, 1, 7, sent, LONGEST + excess};
        hs_message receive = {.peer = 0, 7, received, LONGEST};
        post(0, &send);
        post(1, &receive);
        for (int i = 0; send.pending || receive.pending; i++)
            poll_rank(i % 2);
        cr_expect_eq(receive.error != NULL, excess > 0);
    }
    cr_expect(memcmp(received, sent, LONGEST) == 0);
    free(sent);
    free(received);
    close_ranks();
}
