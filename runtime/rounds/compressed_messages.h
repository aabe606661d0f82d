/* The compressed messages of a round: this rank's, and one from each sender. */
#pragma once

#include "runtime/config/config.h"
#include "runtime/model/model.h"
#include "runtime/rounds/dense_vector.h"

/* Starts zeroed, and must not move once it is open. */
typedef struct {
    hs_arena *arena;
    const hs_flat_buffer *vector;
    int64_t denser_steps;
    hs_compressor compressor;       /* for the fragment at hand */
    size_t *parts, *firsts;         /* those of all fragments, and the index of each one's first */
    hs_tensor_compressor *per_part; /* likewise, or NULL */
    size_t room;                    /* for one that is received */
    size_t opening; /* bytes before a message: under gradients, a word for hs_messages_say */
    uint32_t said;
    uint64_t selected; /* entries, in all of this rank's messages */

    char *own;       /* after its opening */
    void **received; /* before theirs */
    int count;
    uint32_t *damaged; /* on the device */
    float *norm;       /* likewise, with scratch for the whole vector's */

    const float *source;            /* in which to look for poison */
    size_t next_part, next_part_at; /* of its own, to inspect */
} hs_messages;

/* The store tells of a want of memory. Call hs_messages_close whatever the result. */
hearsay_status hs_messages_open(hs_messages *, const hs_config *, const hs_flat_buffer *,
                                const float *source);
void hs_messages_close(hs_messages *);

/* By compression.tensors and compression.dense_below. */
hs_tensor_compressor hs_config_tensor_compressor(const hs_config *, hs_tensor_info tensor);

/* Each rule must serve some tensor, or a misspelt name would pass unnoticed. */
hearsay_status hs_check_patterns(const hs_config *, const hs_flat_buffer *);

/* Makes room for that many senders. */
hearsay_status hs_messages_reserve(hs_messages *, int senders);

void hs_messages_choose(hs_messages *, hs_schedule_entry, uint64_t seed);

/* Whether that many ranks send less by these messages than by a dense all-reduce. */
bool hs_pays_to_gather(const hs_messages *, int ranks);

/* Writes this rank's opening, and reads that of sender j. */
hearsay_status hs_messages_say(hs_messages *, uint32_t word);
hearsay_status hs_messages_hear(const hs_messages *, int j, uint32_t *word);

void *hs_message_from(const hs_messages *, int j);

/* The caller adds who the neighbours are. */
hs_collective hs_messages_exchange(hs_messages *);

/* Makes the one from sender j ready to decode, unless it is damaged. */
hearsay_status hs_messages_receive(hs_messages *, int j, int rank);

/* ---- A mean of a wire's vector, from every rank's message ----
 *
 *     q = C(v − base + residual);   residual = what that loses;   v = base + Σ q/n, in rank order
 */

void hs_messages_pack(hs_messages *, const hs_wire *);
void hs_messages_unpack(hs_messages *, const hs_wire *, int dense_rank, int ranks);
