/* Fuzzes the descriptors by which a rank reads a long message from another rank's memory. Both
 * ranks are in this process.
 *
 * The input has, for each message, a byte for the length that the provider reports, and the bits to
 * flip in the message's descriptor.
 */
#include "tests/fuzz/fuzz.h"

#include "base/random.h"
#include "transport/shm/cma.h"

enum { SENDER, RECEIVER, BYTES = 32 << 10, MAX_MESSAGES = 70 };

typedef struct {
    hs_cma ranks[2];
    hs_message sends[MAX_MESSAGES];
    char sent[BYTES], *received; /* the latter on the heap, where ASan sees its end */
} host;

static void transfer(host *h, hs_message *send, fuzz_input *in)
{
    hs_cma *sender = &h->ranks[SENDER];
    *send = (hs_message){.sending = true, RECEIVER, .buffer = h->sent, BYTES};
    hs_message receive = {.peer = SENDER, .buffer = h->received, BYTES};
    hs_cma_descriptor d;
    if (!hs_cma_make_descriptor(sender, send, &d))
        return;
    hs_cma_sent(sender, send, d);

    size_t arrived = fuzz_byte(in) % (sizeof d + 1);
    fuzz_take(in, receive.cma_descriptor, sizeof d);
    for (size_t i = 0; i < sizeof d; i++)
        ((uint8_t *)receive.cma_descriptor)[i] ^= ((const uint8_t *)&d)[i];
    hs_cma_descriptor damaged;
    memcpy(&damaged, receive.cma_descriptor, sizeof damaged);
    memset(h->received, 0, BYTES);
    hs_cma_read(&h->ranks[RECEIVER], &receive, arrived);

    bool has_read = !receive.error && arrived > 0;
    FUZZ_ASSERT(receive.length <= BYTES);
    if (has_read && damaged.address == d.address)
        FUZZ_ASSERT(memcmp(h->received, h->sent, receive.length) == 0);
    fuzz_accepted += has_read && receive.length == BYTES;

    /* The sender may reuse the buffer of a send that completes. */
    hs_message *done[2];
    int count = hs_cma_poll_sends(sender, done, HS_COUNT(done));
    FUZZ_ASSERT(count <= has_read);
    FUZZ_ASSERT(count == 0 || (done[0] == send) == (damaged.slot == d.slot));
}

void fuzz_single_copy(const uint8_t *data, size_t size)
{
    fuzz_input in = {data, size};
    static host h;
    h = (host){.received = malloc(BYTES)};
    memset(h.sent, 'x', BYTES);
    uint64_t job;
    FUZZ_ASSERT(h.received && hs_entropy(&job, sizeof job) == HEARSAY_OK);
    for (int rank = SENDER; rank <= RECEIVER; rank++)
        FUZZ_ASSERT(hs_cma_open(&h.ranks[rank], job, rank, 2) == HEARSAY_OK);
    hs_shm_segment_unlink(&h.ranks->segment);
    for (int i = 0; i < MAX_MESSAGES && in.left > 0; i++)
        transfer(&h, &h.sends[i], &in);
    for (int rank = SENDER; rank <= RECEIVER; rank++)
        hs_shm_segment_close(&h.ranks[rank].segment);
    free(h.received);
}
