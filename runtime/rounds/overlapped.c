/* An overlapped round works on a copy of x while training goes on. A fixed number of steps later
 * its result is applied to x, so timing cannot change a result:
 *
 *     x ← x + (result − snapshot),   or if the experiment blends,   x ← λx + (1 − λ)·result
 *
 * A blend with no overlap takes the same path, and is applied at once.
 */
#include "runtime/rounds/round_kind.h"

void hs_overlapped_open(hs_rounds *r)
{
    const hs_flat_buffer *x = r->x;
    if (!r->config->blends)
        r->snapshot = hs_arena_allocate(x->arena, x->device, x->count * sizeof(float),
                                        "a snapshot for the overlap");
    hs_payload_keep(r, "overlap_snapshot", r->snapshot, x->count);
    hs_payload_keep(r, "overlap_result", r->algorithm.whole.x, x->count);
}

/* Of the two mixes on a fragment, the first applies and the second copies. */
static void blend_fragment(hs_rounds *r, hs_range fragment, bool applies, bool copies)
{
    if (fragment.count == 0 || !(applies || copies))
        return;
    float lambda = (float)r->config->settings[HS_BLEND].number;
    float *x = hs_pieces_operand(r->x, fragment.first);
    float *result = r->algorithm.whole.x + fragment.first;
    const hearsay_mix mixes[] = {{x, 1, result, lambda, x, result}, {result, .b = 1, .q = x}};
    hs_pieces_mix(r->x, fragment, mixes + !applies, applies + copies);
}

/* A blend applies the fragment in flight, and copies the next. If the two are the same it takes one
 * pass, so that what is copied has not been rounded to 16 bits. */
static void blend(hs_rounds *r, bool applies, bool copies)
{
    hs_range done = r->in_flight, next = r->algorithm.sent.fragment;
    bool is_same = done.first == next.first && done.count == next.count;
    blend_fragment(r, done, applies, copies && is_same);
    blend_fragment(r, next, false, copies && !is_same);
}

hearsay_status hs_overlapped_exchange_copy(hs_rounds *r, bool applies, bool copies)
{
    const hs_flat_buffer *v = r->x;
    float *x = hs_pieces_operand(v, 0), *result = r->algorithm.whole.x;
    /* The first mix applies, and the other two copy. */
    const hearsay_mix mixes[] = {
        {x, 1, x, 1, result, r->snapshot}, {r->snapshot, .b = 1, .q = x}, {result, .b = 1, .q = x}};
    hs_rounds_flatten(r, v);
    hs_payload_begin_span(r, applies ? "apply" : "snapshot");
    if (r->config->blends)
        blend(r, applies, copies);
    else
        hs_pieces_mix(v, (hs_range){0, v->count}, mixes + !applies, applies + 2 * copies);
    hs_payload_end_span(r, &r->mixing_seconds);
    if (copies)
        r->in_flight = r->algorithm.sent.fragment;
    return applies ? hs_rounds_unflatten(r, v) : hs_flat_buffer_release(v);
}

static bool only_applies(const hs_rounds *r, int64_t half_step)
{
    return hs_schedule_latest(&r->config->schedule, half_step / 2).step != half_step / 2;
}

static hearsay_status run(hs_rounds *r)
{
    bool begins = !only_applies(r, r->call.half_step);
    if (r->is_unapplied)
        HS_TRY(hs_rounds_complete(r));
    if (begins)
        HS_TRY(hs_rounds_begin_scheduled(r));
    if (r->is_unapplied || begins)
        HS_TRY(hs_overlapped_exchange_copy(r, r->is_unapplied, begins));
    if (r->config->overlap > 0) {
        r->is_unapplied = r->is_unsent = begins;
        return HEARSAY_OK;
    }
    HS_TRY(hs_payload_run(r));
    return hs_overlapped_exchange_copy(r, true, false);
}

const hs_round_interface hs_round_overlapped = {.mixes_model = true,
                                                .works_on_copy = true,
                                                .open = hs_overlapped_open,
                                                .next = hs_rounds_next_scheduled,
                                                .only_applies = only_applies,
                                                .run = run};
