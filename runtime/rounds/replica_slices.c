#include "runtime/rounds/replica_slices.h"

typedef struct {
    size_t parameters, gradients; /* the entries before the cut */
} cut;

static cut cut_before(const hs_model *model, const hs_config *c, int member)
{
    size_t wanted = model->gradient_entries * (size_t)member / (size_t)c->replica_size;
    cut at = {0};
    for (size_t i = 0; member > 0 && i < model->count; i++) {
        const hearsay_tensor *t = &model->tensors[i];
        size_t within = wanted - at.gradients;
        if (t->grad && within < t->count) {
            /* lowrank can factor a part of a matrix only if its rows are whole. */
            size_t columns =
                c->payload == HS_PAYLOAD_LOWRANK && t->shape[0] ? t->count / t->shape[0] : 1;
            within -= within % columns;
            return (cut){at.parameters + within, at.gradients + within};
        }
        at.parameters += t->kind == HEARSAY_PARAMETER ? t->count : 0;
        at.gradients += t->grad ? t->count : 0;
    }
    return at;
}

hs_replica_slice hs_replica_slice_of(const hs_model *model, const hs_config *c, int member)
{
    cut first = cut_before(model, c, member), end = cut_before(model, c, member + 1);
    return (hs_replica_slice){{first.parameters, end.parameters - first.parameters},
                              {first.gradients, end.gradients - first.gradients}};
}
