#include "runtime/collectives/ordering.h"

#include "base/memory.h"

void hs_ordering_open(hs_ordering *o, hs_control_stream *control_stream)
{
    *o = (hs_ordering){control_stream};
    TAILQ_INIT(&o->undecided);
    TAILQ_INIT(&o->decided);
}

/* ---- Fusion ---- */

/* The request's bytes if it is a small all-reduce, or else 0. */
static size_t fusible_bytes(const hearsay_request *r)
{
    const hs_protocol_request *m = r->message;
    size_t width = hs_datatypes[m->type].width;
    bool is_small = m->count <= HS_SMALL_BYTES / width;
    return m->operation == HEARSAY_ALLREDUCE && is_small ? m->count * width : 0;
}

static bool can_fuse(const hearsay_request *a, const hearsay_request *b)
{
    return fusible_bytes(a) > 0 && fusible_bytes(b) > 0 && a->group == b->group &&
           a->message->type == b->message->type && a->message->reduction == b->message->reduction;
}

/* Every member sent its proposal for the follower after that for `r`, so the follower is still
 * undecided here. */
static bool join_follower(hearsay_request *r)
{
    hearsay_request *follower = TAILQ_NEXT(r, order.link);
    if (!r->order.follower || !follower || !can_fuse(r, follower) ||
        r->order.batch_bytes + fusible_bytes(follower) > HS_FUSED_BYTES)
        return false;
    r->is_fused = true;
    r->next = follower;
    follower->order.batch = r->order.batch;
    follower->order.batch_bytes += r->order.batch_bytes;
    return true;
}

/* ---- Deciding ---- */

static void decide(hs_ordering *o, hearsay_request *r)
{
    bool is_fused = join_follower(r);
    TAILQ_REMOVE(&o->undecided, r, order.link);
    o->clock = hs_max(o->clock, r->order.stamp >> HS_RANK_BITS);
    if (is_fused)
        return;
    hearsay_request *before = TAILQ_LAST(&o->decided, hs_request_list);
    while (before && before->order.stamp > r->order.stamp)
        before = TAILQ_PREV(before, hs_request_list, order.link);
    if (before)
        TAILQ_INSERT_AFTER(&o->decided, before, r, order.link);
    else
        TAILQ_INSERT_HEAD(&o->decided, r, order.link);
}

hearsay_request *hs_ordering_next(hs_ordering *o)
{
    hearsay_request *r = TAILQ_FIRST(&o->decided), *rival = TAILQ_FIRST(&o->undecided);
    if (!r || (rival && rival->order.proposed < r->order.stamp))
        return NULL;
    TAILQ_REMOVE(&o->decided, r, order.link);
    return r->order.batch;
}

/* ---- Reducing the proposals along the tree ---- */

static hearsay_status send_to(hs_ordering *o, const hearsay_request *r, int first, int end)
{
    for (int to = first; to < end; to++) {
        hs_protocol_proposal *p = hs_control_stream_send(
            o->control_stream, r->group->neighbours[to].dense_rank, sizeof *p);
        if (!p)
            return HEARSAY_ERROR_SYSTEM;
        *p = (hs_protocol_proposal){HS_PROPOSAL, r->neighbour_ids[to], r->order.stamp,
                                    r->order.follower};
    }
    return HEARSAY_OK;
}

/* Merging a proposal twice changes nothing, so what goes to a neighbour may include its own. */
static hearsay_status merge(hs_ordering *o, hearsay_request *r, unsigned sender, uint64_t stamp,
                            uint64_t follower)
{
    const hs_named_group *g = r->group;
    unsigned below = hs_named_group_children(g) | HS_THIS_RANK, before = r->order.heard;
    r->order.stamp = hs_max(r->order.stamp, stamp);
    r->order.follower = before == 0 || r->order.follower == follower ? follower : 0;
    r->order.heard |= sender;
    if ((before & below) != below && (r->order.heard & below) == below)
        HS_TRY(send_to(o, r, g->children, g->degree));
    if (r->order.heard != (hs_named_group_neighbours(g) | HS_THIS_RANK))
        return HEARSAY_OK;
    decide(o, r);
    return send_to(o, r, 0, g->children);
}

static hearsay_status propose_held(hs_ordering *o, const hearsay_request *next)
{
    hearsay_request *r = o->held;
    if (!r)
        return HEARSAY_OK;
    o->held = NULL;
    uint64_t follower = next && can_fuse(r, next) ? 1 + next->message->serial : 0;
    return merge(o, r, HS_THIS_RANK, r->order.proposed, follower);
}

hearsay_status hs_ordering_add(hs_ordering *o, hearsay_request *r)
{
    r->order.proposed = ++o->clock << HS_RANK_BITS | r->message->origin;
    r->order.batch = r;
    r->order.batch_bytes = fusible_bytes(r);
    TAILQ_INSERT_TAIL(&o->undecided, r, order.link);
    HS_TRY(propose_held(o, r));
    o->held = r;
    return HEARSAY_OK;
}

hearsay_status hs_ordering_flush(hs_ordering *o)
{
    return propose_held(o, NULL);
}

bool hs_ordering_expects(const hearsay_request *r, int neighbour)
{
    return neighbour >= 0 && !(r->order.heard >> neighbour & 1);
}

hearsay_status hs_ordering_read(hs_ordering *o, hearsay_request *r, int neighbour,
                                const hs_protocol_proposal *p)
{
    return merge(o, r, 1U << neighbour, p->stamp, p->follower);
}
