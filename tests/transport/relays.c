/* Tests the rendezvous of a large job, whose ranks are threads that meet over loopback: how its
 * tables travel, and how ranks are sorted into hosts and nodes. */
#include "base/random.h"
#include "tests/support/process.h"
#include "transport/bootstrap/handshake.h"
#include "transport/bootstrap/relay.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

SUITE(relays, QUICK);

/* The tree has three levels below rank 0. */
enum { RANKS = 90, RECORD_BYTES = 256, TABLE_BYTES = RANKS * RECORD_BYTES };

typedef struct {
    hs_launch launch;
    hs_rendezvous r;
    bool has_table;
    size_t bytes_from_rank_0;
    char error[HS_ERROR_BYTES];
} rank_state;

static rank_state *ranks;

/* What goes wrong, and on which rank. */
static enum { NOTHING, CANNOT_LISTEN, LACKS_SECRET, FAILS, DIES_WITH_TABLE } mishap;
static int unlucky;

static size_t bytes_received(int socket)
{
    struct tcp_info info = {0};
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    return info.tcpi_bytes_received;
}

/* As hs_rendezvous_open, with a mishap before the tree is linked. */
static hearsay_status meet_badly(rank_state *s)
{
    s->r = (hs_rendezvous){&s->launch, 60, malloc(RANKS * sizeof(int))};
    memset(s->r.sockets, -1, RANKS * sizeof(int));
    HS_TRY(s->launch.rank ? hs_rendezvous_connect(&s->r, NULL) : hs_rendezvous_serve(&s->r, NULL));
    if (s->launch.rank == unlucky && mishap == CANNOT_LISTEN)
        s->r.address = (hs_ip){""};
    s->r.secret[0] += s->launch.rank == unlucky && mishap == LACKS_SECRET;
    return hs_relay_link(&s->r);
}

static hearsay_status gather(rank_state *s)
{
    int rank = s->launch.rank;
    HS_TRY(mishap == CANNOT_LISTEN || mishap == LACKS_SECRET
               ? meet_badly(s)
               : hs_rendezvous_open(&s->r, &s->launch, 60));
    char own[RECORD_BYTES];
    memset(own, rank, sizeof own);
    if (rank == unlucky && mishap == DIES_WITH_TABLE) {
        hs_frame answer = {0};
        hs_rendezvous_ask(&s->r, (hs_frame){HEARSAY_OK, sizeof own, own}, &answer, HS_NO_CALLBACK);
        free(answer.data);
        return hs_fail(HEARSAY_ERROR_SYSTEM, "dead");
    }
    bool fails = rank == unlucky && mishap == FAILS;
    size_t before = rank ? bytes_received(s->r.sockets[0]) : 0;
    hs_gathered all;
    HS_TRY(hs_rendezvous_allgather(&s->r, fails ? hs_fail(HEARSAY_ERROR_SYSTEM, "no") : HEARSAY_OK,
                                   own, sizeof own, &all, HS_NO_CALLBACK));
    s->bytes_from_rank_0 = rank ? bytes_received(s->r.sockets[0]) - before : 0;
    s->has_table = all.stride == RECORD_BYTES;
    for (size_t i = 0; s->has_table && i < TABLE_BYTES; i++)
        s->has_table = all.records[i] == (char)(i / RECORD_BYTES);
    free(all.records);
    return hs_rendezvous_allgather(&s->r, HEARSAY_OK, NULL, 0, NULL, HS_NO_CALLBACK);
}

static void *rank_main(void *self)
{
    rank_state *s = self;
    if (gather(s) < 0)
        hs_format(s->error, sizeof s->error, "%s", hearsay_last_error());
    hs_rendezvous_close(&s->r);
    return NULL;
}

static void run_ranks(void)
{
    int port = 0, listener = hs_socket_listen("127.0.0.1", &port);
    pthread_t threads[RANKS];
    ranks = ranks ? ranks : malloc(RANKS * sizeof *ranks);
    cr_assert(ranks && listener >= 0);
    for (int rank = 0; rank < RANKS; rank++) {
        ranks[rank] = (rank_state){{rank, RANKS, "127.0.0.1", port, "token", &listener}};
        cr_assert_eq(pthread_create(&threads[rank], NULL, rank_main, &ranks[rank]), 0);
    }
    for (int rank = 0; rank < RANKS; rank++)
        pthread_join(threads[rank], NULL);
    close(listener);
}

/* Expects every rank to succeed, and returns how many copies of the table rank 0 has sent. */
static int copies_from_rank_0(void)
{
    int copies = 0;
    run_ranks();
    for (const rank_state *s = ranks; s < ranks + RANKS; s++) {
        cr_expect(s->has_table && !s->error[0], "rank %d: %s", s->launch.rank, s->error);
        copies += s->bytes_from_rank_0 >= TABLE_BYTES;
    }
    return copies;
}

Test(relays, rank_0_sends_a_table_only_to_its_children)
{
    cr_expect_eq(copies_from_rank_0(), HS_RELAY_CHILDREN);
}

/* Rank 9 has eight children, and has rank 1 for its parent. */
Test(relays, a_rank_that_cannot_link_to_its_parent_gets_the_table_from_rank_0)
{
    unlucky = 9;
    mishap = CANNOT_LISTEN;
    cr_expect_eq(copies_from_rank_0(), 2 * HS_RELAY_CHILDREN);
    mishap = LACKS_SECRET;
    cr_expect_eq(copies_from_rank_0(), 2 * HS_RELAY_CHILDREN + 1);
}

Test(relays, every_rank_names_a_rank_that_fails_or_that_dies_with_its_childrens_table)
{
    unlucky = 1;
    for (mishap = FAILS; mishap <= DIES_WITH_TABLE; mishap++) {
        run_ranks();
        for (int rank = 0; rank < RANKS; rank++)
            if (rank != unlucky)
                expect_text(ranks[rank].error, mishap == FAILS ? "rank 1: no" : "rank 1 was lost");
    }
}

Test(relays, sorting_finds_the_nearest_lower_rank_on_a_network_and_on_a_node)
{
    hs_identity all[RANKS];
    int on_network[RANKS], on_node[RANKS];
    for (uint64_t rank = 0; rank < RANKS; rank++)
        all[rank] =
            (hs_identity){hs_random(0, rank) % 7, hs_random(1, rank) % 7, hs_random(2, rank) % 7};
    cr_assert_eq(hs_identity_previous_on_network(all, RANKS, on_network), HEARSAY_OK);
    cr_assert_eq(hs_identity_previous_on_node(all, RANKS, on_node), HEARSAY_OK);
    for (int rank = 0; rank < RANKS; rank++) {
        int network = -1, node = -1;
        for (int lower = 0; lower < rank; lower++) {
            const hs_identity *a = &all[lower], *b = &all[rank];
            int shared = (a->network == b->network) + (a->shm == b->shm) + (a->name == b->name);
            network = a->network == b->network ? lower : network;
            node = shared >= 2 ? lower : node;
        }
        cr_expect(on_network[rank] == network && on_node[rank] == node, "rank %d", rank);
    }
}
