/* The operations that an algorithm's callback finds in its hearsay_round: mix, add_neighbours and
 * the compressor's.
 *
 * They are pointers in the round, so that a plug-in links against nothing. An algorithm never sees
 * what a neighbour sent, only Wv − v, so one `merge` serves every graph and payload.
 */
#pragma once

#include "algorithms/compressors/compressor.h"
#include "algorithms/graphs/graph.h"
#include "runtime/model/pieces.h"

/* The arguments of a call of compress_with_feedback. */
typedef struct {
    float *e; /* NULL if there was no call */
    float decay;
    const float *v, *base;
} hs_feedback_call;

/* A range of a round, with what its operations need. */
typedef struct {
    hearsay_round round; /* comes first, so that an operation can find the rest */
    hs_device *device;
    const char **misuse; /* where an operation records that it was called wrongly */

    /* NULL, or the scattered buffer for all of which round.x stands (hs_pieces_operand). Then x can
     * only be compressed and mixed. */
    const hs_flat_buffer *scattered;

    /* Set in a merge on a graph. The operations may overwrite what was received. */
    const hs_links *links;
    void *const *received;

    /* What this rank sent: the vector `own`, unless there is a `message`. The message is the
     * compressor's if there is one, and otherwise quantized blocks. */
    const float *own;
    void *message;
    hs_quantization quantization;
    const hs_compressor *compressor;

    float *edges; /* the range's first entry of edge 0, with the next `edge_stride` further on */
    size_t edge_stride;

    struct hs_factor_pass *pass; /* NULL, unless x is a matrix that has factors (factor_ops.h) */

    /* Set in the merge of a gathered exchange, which is on one span. */
    const hs_span *span;
    const hs_message_set *gathered;
    bool exceeds_cache; /* x is on the host, and will leave the cache before the next step */

    bool is_gathered;     /* in both callbacks of a gathered exchange */
    hs_feedback_call fed; /* what its `send` has called */

    bool has_message; /* the compressor's message is of this round */
    bool is_masked;   /* all ranks' messages hold the same entries */
    bool is_summed; /* received[0] has become Wv − v; or under a mask, each message a difference */
} hs_round_view;

/* Returns `is_right`, and records the misuse `otherwise` if it is false. */
static inline bool hs_round_view_require(const hs_round_view *v, bool is_right,
                                         const char *otherwise)
{
    if (!is_right && !*v->misuse)
        *v->misuse = otherwise;
    return is_right;
}

/* Whether the mix has nothing but its `out`, which it clears. */
static inline bool hs_round_mix_is_zero(const hearsay_mix *m)
{
    return !m->p && !m->q && !m->r && m->a == 0 && m->b == 0;
}

/* Undoes that call, up to rounding. The view is of the same `send`, and has its message. */
void hs_round_view_take_back(hs_round_view *, hs_feedback_call);

/* A view with its operations set, and everything else zeroed. */
hs_round_view hs_round_view_on(hs_device *, const char **misuse);
