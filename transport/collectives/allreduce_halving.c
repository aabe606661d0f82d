/* The all-reduce by recursive halving and doubling, which sums in tree order (sum_order.h).
 *
 * The reduce-scatter climbs the tree in stages. In each, a few neighbouring nodes are joined, and a
 * rank meets the ranks that hold the same share of the chunk in those other nodes. These *members*
 * split their share once more, and the *owner* of each new share reduces it. The all-gather then
 * goes through the stages backwards.
 *
 * The first three stages join pairs, so a host with 2, 4 or 8 consecutive ranks has summed its
 * parts before any data leaves it. Shares are short from then on, and a stage joins eight nodes, or
 * at the root up to fifteen, to save hops. So 1024 ranks take six stages, and a rank has 18 peers.
 *
 * Where the nodes do not divide evenly, the last join takes those that are left over. Their members
 * own nothing: they send their shares, and wait for the result. A rank sends 2(n − 1)/n of the
 * vector if none are left over, which is the least possible, and at most 2.5 times the vector
 * otherwise.
 *
 * select.c chooses it under tree order, for a large group or for hosts with several ranks.
 */
#include "transport/collectives/algorithms.h"
#include "transport/collectives/sum_order.h"

#include <string.h>

/* ---- The stages, as one rank sees them ---- */

typedef struct {
    int level;           /* of the nodes that are joined; each spans 2^level ranks, but the last */
    int first_member;    /* a group rank; the others follow at that distance */
    int members, owners; /* the owners come first */
    int own;             /* this rank's index among the members */
} stage;

/* A rank's last stage is the root's, or the one in which it owns nothing. */
typedef struct {
    stage stages[HS_MAX_JOINS];
    int count, owned; /* all its stages, and those in which it is an owner */
} route;

static route route_of(hs_group group)
{
    enum { LEVELS_IN_PAIRS = 3, LEVELS_AT_ONCE = 3 };
    route r = {0};
    for (int level = 0;;) {
        int levels = level < LEVELS_IN_PAIRS ? 1 : LEVELS_AT_ONCE, radix = 1 << levels;
        int nodes = group.size >> level, node = group.own >> level;
        bool is_root = nodes < 2 * radix;
        int last_join = is_root ? 0 : (nodes / radix - 1) * radix;
        int first = node < last_join ? node / radix * radix : last_join;
        stage *s = &r.stages[r.count++];
        *s = (stage){level, group.own - ((node - first) << level),
                     first == last_join ? nodes - first : radix, is_root ? nodes : radix,
                     node - first};
        r.owned += s->own < s->owners;
        if (is_root || s->own >= s->owners)
            return r;
        level += levels;
    }
}

static int member(const stage *s, int index)
{
    return s->first_member + (index << s->level);
}

/* Shares are equal, except that a short one is split among few owners. */
static size_t longest_share(const hs_transport *transport, const hs_collective *op, size_t message,
                            size_t count, const stage *s)
{
    size_t least = HS_MIN_MESSAGE_BYTES / 8 / hs_pipeline_scaled_width(transport, op);
    return hs_min(count, hs_max(hs_min(least, message), hs_divide_up(count, (size_t)s->owners)));
}

/* The share of the chunk that a member owns after stage k. */
static hs_share share_of(const hs_pipeline *p, const hs_slot *slot, const route *r, int k,
                         int owner)
{
    size_t first = 0, count = slot->count;
    for (int i = 0; i <= k; i++) {
        const stage *s = &r->stages[i];
        size_t each = longest_share(p->transport, &p->op, p->algorithm.message, count, s);
        size_t skipped = hs_min((size_t)(i == k ? owner : s->own) * each, count);
        first += skipped;
        count = hs_min(each, count - skipped);
    }
    return (hs_share){first * p->op.width, count};
}

/* ---- Tallies ----
 * With every few chunks, the owners of a stage and its other members send each other a tally. */

typedef struct {
    /* The ranks below the sender's node that contribute, which a mean divides by. A node with none
     * sends empty shares. */
    uint32_t contributors;
    /* The chunks that the sender wants in flight. A chunk waits on every rank while it crosses the
     * longest link, so a rank whose own links are short needs that link's window too. */
    uint32_t window;
} tally;

_Static_assert(sizeof(tally) == HS_TALLY_BYTES, "the window tells a tally by its length");

static size_t tally_elements(const hs_collective *op)
{
    return hs_divide_up(sizeof(tally), op->width);
}

static bool trades_tallies(const hs_slot *slot, const stage *s, int i)
{
    return slot->number % HS_MIN_WINDOW == 0 && i != s->own &&
           (i < s->owners || s->own < s->owners);
}

/* The slot's buffers begin with room for the tally of each member of each stage. */
static char *tally_of(const hs_pipeline *p, const hs_slot *slot, const route *r, int k, int i)
{
    for (const stage *s = r->stages; s < r->stages + k; s++)
        i += s->members;
    return slot->receive_buffers + (size_t)i * tally_elements(&p->op) * p->op.width;
}

/* Returns the contributors below the stage's other members. */
static int read_tallies(hs_pipeline *p, const hs_slot *slot, const route *r, int k)
{
    size_t contributors = 0;
    for (int i = 0; i < r->stages[k].members; i++) {
        tally theirs = {0};
        if (trades_tallies(slot, &r->stages[k], i))
            memcpy(&theirs, tally_of(p, slot, r, k, i), sizeof theirs);
        contributors += theirs.contributors;
        p->window.wanted_by_peers = hs_max(p->window.wanted_by_peers, theirs.window);
    }
    return (int)hs_min(contributors, HS_MAX_RANKS);
}

/* ---- A chunk's way. Its steps are the reductions on the way up, and then the ways down ---- */

/* Posts all the receives of the chunk, in the order in which its steps await them. A result cannot
 * arrive before its owner has this rank's part, so it is received where that part is sent from. */
static void post_receives(hs_pipeline *p, hs_slot *slot, const route *r)
{
    char *buffer = tally_of(p, slot, r, r->count, 0);
    int step = 0;
    for (int k = 0; k < r->count; k++) {
        const stage *s = &r->stages[k];
        size_t share = k < r->owned ? share_of(p, slot, r, k, s->own).count : 0;
        for (int i = 0; i < s->members; i++) {
            if (trades_tallies(slot, s, i))
                hs_pipeline_receive(p, slot, HS_FIRST_PHASE, member(s, i),
                                    tally_of(p, slot, r, k, i), tally_elements(&p->op));
            if (i != s->own && share > 0) {
                hs_pipeline_receive(p, slot, HS_FIRST_PHASE, member(s, i), buffer, share);
                buffer += share * p->op.width;
            }
        }
        if (k < r->owned)
            slot->awaited_by_step[step++] = slot->used;
    }
    for (int k = r->count - 1; k >= 0; k--) {
        const stage *s = &r->stages[k];
        for (int i = 0; i < s->owners; i++) {
            hs_share theirs = share_of(p, slot, r, k, i);
            if (i != s->own && theirs.count > 0)
                hs_pipeline_receive(p, slot, HS_SECOND_PHASE, member(s, i),
                                    slot->data + theirs.offset, theirs.count);
        }
        slot->awaited_by_step[step++] = slot->used;
    }
}

/* Only the first stage sends this rank's own data. The later ones send sums that were validated
 * when they were made. */
static void scatter(hs_pipeline *p, hs_slot *slot, const route *r, int k)
{
    const stage *s = &r->stages[k];
    int contributors = p->algorithm.contributors[k];
    char *own = tally_of(p, slot, r, k, s->own);
    memcpy(own, &(tally){(uint32_t)contributors, (uint32_t)hs_window_wanted(p)}, sizeof(tally));
    for (int distance = 1; distance < s->members; distance++) {
        int i = (s->own + distance) % s->members;
        hs_share theirs = i < s->owners ? share_of(p, slot, r, k, i) : (hs_share){0};
        if (k == 0 && !hs_pipeline_validate(p, slot, theirs, NULL))
            return;
        if (trades_tallies(slot, s, i))
            hs_pipeline_send(p, slot, HS_FIRST_PHASE, member(s, i), own, tally_elements(&p->op));
        if (theirs.count > 0)
            hs_pipeline_send_part(p, slot, member(s, i), slot->data + theirs.offset, theirs.count,
                                  contributors > 0);
    }
}

static bool reduce(hs_pipeline *p, hs_slot *slot, const route *r, int k)
{
    const stage *s = &r->stages[k];
    const hs_message *request = slot->requests + (k > 0 ? slot->awaited_by_step[k - 1] : 0);
    hs_share mine = share_of(p, slot, r, k, s->own);
    int *contributors = &p->algorithm.contributors[k], others = read_tallies(p, slot, r, k);
    if (slot->number == 0)
        contributors[1] = contributors[0] + others;
    for (int i = 0; i < s->members; i++) {
        request += trades_tallies(slot, s, i);
        if (i == s->own) {
            p->pointers[i] = contributors[0] > 0 ? slot->data + mine.offset : NULL;
        } else if (mine.count > 0) {
            p->pointers[i] = request->length > 0 ? request->buffer : NULL;
            request++;
        }
    }
    bool is_finite = false, is_root = k == r->count - 1;
    hs_reduce_args args = {slot->data + mine.offset,
                           (const void *const *)p->pointers,
                           s->members,
                           mine.count,
                           is_root ? contributors[1] : 0,
                           &is_finite};
    hs_sum_order_reduce_nodes(&p->op, args, s->level);
    return is_finite || hs_pipeline_validate(p, slot, mine, NULL);
}

static void gather(hs_pipeline *p, hs_slot *slot, const route *r, int k)
{
    const stage *s = &r->stages[k];
    hs_share mine = share_of(p, slot, r, k, s->own);
    for (int distance = 1; mine.count > 0 && distance < s->members; distance++)
        hs_pipeline_send(p, slot, HS_SECOND_PHASE, member(s, (s->own + distance) % s->members),
                         slot->data + mine.offset, mine.count);
}

static void begin(hs_pipeline *p, hs_slot *slot)
{
    route r = route_of(p->op.group);
    slot->number = p->passed[HS_BEGIN];
    post_receives(p, slot, &r);
    scatter(p, slot, &r, 0);
}

static void take_step(hs_pipeline *p, hs_slot *slot)
{
    route r = route_of(p->op.group);
    int k = slot->steps_taken;
    if (k >= r.owned)
        gather(p, slot, &r, r.count - 2 - (k - r.owned));
    else if (!reduce(p, slot, &r, k))
        return;
    else if (k + 1 < r.count)
        scatter(p, slot, &r, k + 1);
    else
        gather(p, slot, &r, k);
}

/* A member that owns nothing in its last stage has no step in which to read that stage's tallies.
 */
static void conclude(hs_pipeline *p, hs_slot *slot)
{
    route r = route_of(p->op.group);
    if (r.owned < r.count)
        read_tallies(p, slot, &r, r.owned);
}

hs_collective_algorithm hs_allreduce_halving(const hs_transport *transport, const hs_collective *op)
{
    route r = route_of(op->group);
    size_t message = hs_pipeline_message_elements(transport, op, 1);
    size_t chunk = hs_min(2 * message, op->count), share = chunk;
    size_t peers = 0, elements = 0;
    for (const stage *s = r.stages; s < r.stages + r.count; s++) {
        size_t others = (size_t)s->members - 1;
        share = longest_share(transport, op, message, share, s);
        elements += (others + 1) * tally_elements(op) + (s->own < s->owners ? others * share : 0);
        peers += others;
    }
    peers += hs_divide_up(peers, 2); /* the tallies add two requests to a peer's usual four */
    return (hs_collective_algorithm){begin,
                                     .reads = !op->no_contribution,
                                     .writes = true,
                                     .chunk = chunk,
                                     .message = message,
                                     .receive_buffers = hs_divide_up(elements, message),
                                     .peers = peers,
                                     .validates = true,
                                     .conclude = conclude,
                                     .step = take_step,
                                     .steps = r.owned + r.count - 1,
                                     .contributors = {!op->no_contribution}};
}
