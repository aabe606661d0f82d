#include "runtime/rounds/retune.h"

#include "runtime/rounds/round_kind.h"

hearsay_status hs_retune_share_base(hs_rounds *r, bool is_loaded)
{
    const hs_dense *sent = &r->algorithm.sent;
    if (!sent->keeps_base || sent->count == 0)
        return HEARSAY_OK;
    if (!is_loaded) {
        hs_flat_buffer_flatten(&r->model->parameters);
        HS_TRY(hs_flat_buffer_read(r->x, sent->base));
        HS_TRY(hs_flat_buffer_release(&r->model->parameters));
    }
    hs_dense base = hs_dense_of(sent->checked, sent->base);
    hs_collective c = hs_dense_broadcast(&base);
    return hs_engine_run(r->engine, HS_DEFAULT_STREAM, &c);
}

bool hs_retune_drop_unfactored_feedback(hs_rounds *r)
{
    const hs_factors *f = &r->factors;
    for (size_t i = 0, at = 0; f->dense_count > 0 && i <= f->matrix_count; i++) {
        hs_factored next = i < f->matrix_count ? f->matrices[i] : (hs_factored){r->grad->count};
        if (next.first > at)
            f->device->clear(f->device, r->algorithm.sent.residual + at,
                             (next.first - at) * sizeof(float));
        at = next.first + next.rows * next.columns;
    }
    return f->dense_count > 0;
}

hearsay_status hs_retune_apply_round(hs_rounds *r, hs_saved_round round)
{
    const hs_flat_buffer *whole = &r->model->parameters;
    hs_flat_buffer_flatten(whole);
    if (round.fragment.count > 0) {
        size_t first = round.fragment.first;
        float *x = hs_pieces_operand(r->x, first);
        const float *result = round.result + first;
        hearsay_mix mix = round.snapshot ? (hearsay_mix){x, 1, x, 1, result, round.snapshot + first}
                                         : (hearsay_mix){x, 1, result, round.blend, x, result};
        hs_pieces_mix(r->x, round.fragment, &mix, 1);
    }
    return r->x->whole ? hs_hierarchical_gather_model(r) : hs_flat_buffer_unflatten(whole);
}
