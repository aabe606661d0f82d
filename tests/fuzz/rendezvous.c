/* Fuzzes the rendezvous's all-gather, as its server or as a client. The input is a byte of flags, a
 * byte for the length of this rank's record, and the frames that the other ranks send. */
#include "tests/fuzz/fuzz.h"

#include "base/error.h"

enum { IS_SERVER = 1, HAS_FAILED = 2 };

void fuzz_rendezvous(const uint8_t *data, size_t size)
{
    fuzz_input in = {data, size};
    uint8_t flags = fuzz_byte(&in), bytes = fuzz_byte(&in), record[UINT8_MAX] = {0};
    fuzz_peers peers;
    fuzz_open_peers(&peers, flags & IS_SERVER, in);
    hearsay_status own = flags & HAS_FAILED ? hs_fail(HEARSAY_ERROR_SYSTEM, "no") : HEARSAY_OK;
    hs_gathered all;
    if (fuzz_succeeded(hs_rendezvous_allgather(&peers.rendezvous, own, record, bytes, &all,
                                               (hs_progress_callback){0}))) {
        FUZZ_ASSERT(own == HEARSAY_OK);
        FUZZ_ASSERT(all.stride >= bytes && all.stride % 8 == 0);
        memset(all.records, 0, FUZZ_RANKS * all.stride);
        free(all.records);
        fuzz_accepted++;
    }
    hs_rendezvous_close(&peers.rendezvous);
    fuzz_close_far_ends(&peers);
}
