/* Fuzzes the rendezvous's all-gather, as its server or as a client. The input is a byte of flags, a
 * byte for the length of this rank's record, and the frames that the other ranks send. A client
 * that IS_RELAYED is the last rank of a larger job, and its parent's frames follow rank 0's. */
#include "tests/fuzz/fuzz.h"

#include "base/error.h"
#include "transport/bootstrap/relay.h"

enum { IS_SERVER = 1, HAS_FAILED = 2, IS_RELAYED = 4 };

/* Turns a server into that client. The sockets that led to its two clients lead to rank 0 and to
 * rank 1, its parent. */
static void make_relayed(fuzz_peers *peers)
{
    int rank = hs_relay_first_child(1), *sockets = malloc((size_t)(rank + 1) * sizeof *sockets);
    FUZZ_ASSERT(sockets);
    for (int other = 0; other <= rank; other++)
        sockets[other] = other < 2 ? peers->rendezvous.sockets[other + 1] : -1;
    free(peers->rendezvous.sockets);
    peers->rendezvous.sockets = sockets;
    peers->launch.rank = rank;
    peers->launch.size = rank + 1;
}

void fuzz_rendezvous(const uint8_t *data, size_t size)
{
    fuzz_input in = {data, size};
    uint8_t flags = fuzz_byte(&in), bytes = fuzz_byte(&in), record[UINT8_MAX] = {0};
    fuzz_peers peers;
    fuzz_open_peers(&peers, flags & (IS_SERVER | IS_RELAYED), in);
    if (flags & IS_RELAYED)
        make_relayed(&peers);
    hearsay_status own = flags & HAS_FAILED ? hs_fail(HEARSAY_ERROR_SYSTEM, "no") : HEARSAY_OK;
    hs_gathered all;
    if (fuzz_succeeded(hs_rendezvous_allgather(&peers.rendezvous, own, record, bytes, &all,
                                               (hs_progress_callback){0}))) {
        FUZZ_ASSERT(own == HEARSAY_OK);
        FUZZ_ASSERT(all.stride >= bytes && all.stride % 8 == 0);
        memset(all.records, 0, (size_t)peers.launch.size * all.stride);
        free(all.records);
        fuzz_accepted++;
    }
    hs_rendezvous_close(&peers.rendezvous);
    fuzz_close_far_ends(&peers);
}
